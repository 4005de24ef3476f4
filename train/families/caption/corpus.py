"""Pictures, each with all its captions."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.caption.encoders import key_of
from rnnlg_cuda.families.caption.images import Picture
from train.families.caption import flickr
from train.families.caption.demo import demo_pictures
from train.readers.corpus import held_out
from train.readers.demos import demo_notice
from train.readers.schema import Record, Schema
from train.readers.splitting import read_splits
from train.readers.tables import cell, read_records
from train.readers.texts import Texts, existing

_SCHEMA = Schema(
    {"image": ("image", "picture", "file", "filename"), "text": ("text", "caption")},
    ("image", "text"),
    "the columns image and text",
)


class Captioned(NamedTuple):
    picture: Picture
    texts: list[str]


class Album(Texts[Captioned]):
    def digest(self) -> str:
        splits = [[(key_of(picture), texts) for picture, texts in split] for split in self.splits.values()]
        return hashlib.sha256(ascii(splits).encode()).hexdigest()


def _grouped(rows: Iterable[tuple[Picture, str]]) -> list[Captioned]:
    texts = defaultdict(list)
    for picture, text in rows:
        texts[picture].append(" ".join(text.split()))
    return list(map(Captioned._make, texts.items()))


def _read_table(table: Path, notices: list[str]) -> list[Captioned]:
    def row(fields: Record) -> tuple[Picture, str]:
        if not (path := table.parent / cell(fields, "image").strip()).is_file():
            raise InputError(f"there is no picture {path}")
        return Picture(str(path), path), cell(fields, "text")

    return _grouped(read_records(table, _SCHEMA, notices, row))


def load_album(spec: str, seed: int) -> Album:
    if spec == "demo":
        return Album("demo", *held_out("demo", _grouped(demo_pictures())), [demo_notice("drawings")])
    path, notices = existing(spec), list[str]()
    if path.is_dir() and flickr.CAPTIONS in (files := flickr.files_of(path)):
        train, valid, test = map(_grouped, flickr.read_flickr(path, files))
    else:
        train, valid, test = read_splits(
            path, seed, lambda table: _read_table(table, notices), lambda c: c[0]
        )
    return Album(path.name, train, valid, test, notices)
