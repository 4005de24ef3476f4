"""Lines of pen strokes with their text. One file is split by writer."""

import hashlib
from pathlib import Path

import numpy as np

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.handwriting.ink import Line, line_of
from train.families.handwriting.demo import demo_lines
from train.readers.corpus import held_out
from train.readers.demos import demo_notice
from train.readers.schema import Record, Schema
from train.readers.splitting import read_splits
from train.readers.tables import cell, read_records
from train.readers.texts import Texts, existing

LONGEST_MOVE = 50.0  # about 20 characters wide
_SCHEMA = Schema(
    {"text": ("text",), "strokes": ("strokes",), "writer": ("writer",)},
    ("text", "strokes"),
    'an object with "text" and "strokes"',
)


class Lines(Texts[Line]):
    def digest(self) -> str:
        found = hashlib.sha256()
        for text, points in (*self.train, *self.valid, *self.test):
            found.update(ascii(text).encode() + points.tobytes())
        return found.hexdigest()


def _written(fields: Record) -> tuple[str, Line]:
    return str(fields.get("writer")), line_of(cell(fields, "text"), fields.get("strokes"))


def load_lines(spec: str, seed: int) -> Lines:
    if spec == "demo":
        lines = [_written(fields)[1] for fields in demo_lines()]
        return Lines("demo", *held_out("demo", lines), [demo_notice("handwriting")])
    path, notices = existing(spec), list[str]()

    def read(file: Path) -> list[tuple[str, Line]]:
        found = read_records(file, _SCHEMA, notices, _written)
        kept = [(writer, line) for writer, line in found if np.abs(line.points).max() <= LONGEST_MOVE]
        if not kept:
            raise InputError(f"{file}: every line wraps or leaps; are its strokes moves, and not places?")
        if len(kept) < len(found):
            notices.append(f"{file}: passed over {len(found) - len(kept):,} lines that wrap or leap")
        return kept

    train, valid, test = ([line for _, line in one] for one in read_splits(path, seed, read, lambda w: w[0]))
    return Lines(path.name, train, valid, test, notices)
