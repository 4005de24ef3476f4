"""Finds the train, valid and test files in a folder."""

from collections.abc import Container, Sequence
from pathlib import Path

from rnnlg_cuda.errors import InputError
from train.readers.files import format_of, plain_name, reading
from train.readers.tables import FORMATS

STEMS = {
    "train": ("train", "training", "trainset"),
    "valid": ("valid", "validation", "val", "dev", "devel", "devset"),
    "test": ("test", "testset_w_refs", "testset"),
}


def files_named(folder: Path, stems: Sequence[str], formats: Container[str] = FORMATS) -> list[Path]:
    """The files with the first of these stems that any has, in any letter case, gzipped or not."""
    with reading(folder):
        files = sorted(path for path in folder.iterdir() if format_of(path) in formats)
    for stem in stems:
        if found := [path for path in files if plain_name(path) == stem + format_of(path)]:
            if len(found) > 1:
                raise InputError(
                    f"{folder}: both {found[0].name} and {found[1].name} could be the {stems[0]} file"
                )
            return found
    return []


def split_files(folder: Path, optional: Container[str] = ()) -> list[Path]:
    return list(files_by_split(folder, optional).values())


def files_by_split(folder: Path, optional: Container[str] = ()) -> dict[str, Path]:
    """A folder's train, valid and test files. A name may start with the folder's, as in ptb.train.txt."""
    paths = {}
    for split, stems in STEMS.items():
        found = files_named(folder, [*stems, *(f"{folder.resolve().name.lower()}.{s}" for s in stems)])
        if not found and split not in optional:
            raise InputError(
                f"{folder}: no {split} file ({', '.join(FORMATS)}); or name one file, to be split"
            )
        if found:
            paths[split] = found[0]
    return paths
