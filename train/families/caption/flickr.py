"""Flickr8k's own layout: one file of captions, a list of pictures for each split, and the pictures."""

import re
import tarfile
from collections import defaultdict
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.caption.images import Picture
from train.readers.files import plain_name, read_lines, reading

CAPTIONS = "flickr8k.token.txt"
LISTS = [f"flickr_8k.{split}images.txt" for split in ("train", "dev", "test")]
PICTURES = (".jpg", ".jpeg", ".png", ".webp")


def files_of(folder: Path) -> dict[str, Path]:
    """Those in the folder and in its own folders, into which the corpus's two archives unpack."""
    paths = sorted([*folder.glob("*/*"), *folder.glob("*")])
    return {plain_name(path): path for path in paths if path.parent.name != "__MACOSX"}


def _pictures(files: dict[str, Path]) -> dict[str, Picture]:
    """By stem, since a copy may have changed their format. They are files, or else lie in tar archives."""
    if found := {path.stem: Picture(str(path), path) for path in files.values() if path.suffix in PICTURES}:
        return found
    for path in (path for name, path in files.items() if name.endswith(".tar")):
        try:
            with reading(path), tarfile.open(path) as archive:
                for member in archive:
                    if (name := Path(member.name)).suffix in PICTURES and member.isfile():
                        file = archive.extractfile(member)
                        assert file
                        found[name.stem] = Picture(member.name, file.read())
        except tarfile.TarError:
            raise InputError(f"{path}: truncated or damaged tar file") from None
    return found


def read_flickr(folder: Path, files: dict[str, Path]) -> list[list[tuple[Picture, str]]]:
    captions, pictures = defaultdict(list), _pictures(files)
    for number, line in enumerate(read_lines(files[CAPTIONS]), 1):
        if found := re.fullmatch(r"(\S+)#\d+\s+(.+)", line):
            captions[found[1]].append(found[2])
        elif line:
            raise InputError(f"{files[CAPTIONS]}, line {number}: expected NAME#N, a tab and a caption")
    splits = []
    for listing in LISTS:
        if listing not in files or not (names := list(filter(None, read_lines(files[listing])))):
            raise InputError(f"{folder}: {listing} is missing or empty")
        for name in names:
            if name not in captions or Path(name).stem not in pictures:
                raise InputError(
                    f"{files[listing]}: {name} has no {'file' if name in captions else 'caption'}"
                )
        splits.append([(pictures[Path(name).stem], text) for name in names for text in captions[name]])
    return splits
