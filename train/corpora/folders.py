"""A corpus as a folder of train, valid and test files."""

import json
import shutil
import tempfile
from collections.abc import Container, Sequence
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text import Style
from train.corpora.corpus import Corpus
from train.corpora.files import format_of, read_text, reading
from train.corpora.records import read_examples
from train.corpora.tables import FORMATS

DESCRIPTION = "corpus.json"
STEMS = {
    "train": ("train", "training", "trainset"),
    "valid": ("valid", "validation", "val", "dev", "devset"),
    "test": ("test", "testset_w_refs", "testset"),
}


def read_folder(folder: Path) -> Corpus:
    """Read a folder. Its style is plain, unless `save_corpus` recorded another."""
    style = _saved_style(folder / DESCRIPTION)
    notices: list[str] = []
    train, valid, test = (
        read_examples(path, notices, domain_column=style == "benchmark") for path in split_files(folder)
    )
    return Corpus(str(folder), style, train, valid, test, notices)


def save_corpus(corpus: Corpus, folder: Path) -> None:
    """Write a new folder, whole or not at all, that `load_corpus` reads back in the same style."""
    with reading(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists; choose a new or empty folder")
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".corpus-"))
        try:
            draft = staging / "corpus"
            draft.mkdir()
            (draft / DESCRIPTION).write_text(json.dumps({"name": corpus.name, "style": corpus.style}) + "\n")
            for split, examples in corpus.splits.items():
                with (draft / f"{split}.jsonl").open("w", encoding="utf-8") as file:
                    for example in examples:
                        row = {"act": example.act.source, "text": example.text}
                        extras = {"handcrafted": example.handcrafted, "domain": example.act.domain}
                        row.update({key: value for key, value in extras.items() if value})
                        print(json.dumps(row, ensure_ascii=False), file=file)
            draft.rename(folder)
        finally:
            shutil.rmtree(staging)


def _saved_style(path: Path) -> Style:
    if not path.is_file():
        return "plain"
    try:
        description = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: truncated or invalid JSON") from None
    return (
        "benchmark" if isinstance(description, dict) and description.get("style") == "benchmark" else "plain"
    )


def files_named(folder: Path, stems: Sequence[str], formats: Container[str] = FORMATS) -> list[Path]:
    """The files with the first of these stems that any has, in any letter case, gzipped or not."""
    with reading(folder):
        files = sorted(path for path in folder.iterdir() if format_of(path) in formats)
    for stem in stems:
        if found := [
            path for path in files if path.name.lower().removesuffix(".gz") == stem + format_of(path)
        ]:
            if len(found) > 1:
                raise InputError(
                    f"{folder}: both {found[0].name} and {found[1].name} could be the {stems[0]} file"
                )
            return found
    return []


def split_files(folder: Path) -> list[Path]:
    """A folder's train, valid and test files. A name may start with the folder's, as in ptb.train.txt."""
    paths = []
    for split, stems in STEMS.items():
        if not (
            found := files_named(folder, [*stems, *(f"{folder.resolve().name.lower()}.{s}" for s in stems)])
        ):
            raise InputError(
                f"{folder}: no {split} file ({', '.join(FORMATS)}); or name one file, to be split"
            )
        paths += found
    return paths
