"""Sets of records, each with a text."""

from pathlib import Path
from typing import NamedTuple

from rnnlg_cuda.families.selective.records import Records, records_of, tidy
from train.families.selective.demo import demo_examples
from train.readers.schema import Record, Schema
from train.readers.splitting import read_splits
from train.readers.tables import cell, read_records
from train.readers.texts import Texts, demo, existing

_SCHEMA = Schema(
    {"records": ("records",), "text": ("text",)}, ("records", "text"), 'an object with "records" and "text"'
)


class Example(NamedTuple):
    records: Records
    text: str


def _example(fields: Record) -> Example:
    return Example(records_of(fields.get("records")), tidy(cell(fields, "text")))


def load_examples(spec: str, seed: int) -> Texts[Example]:
    if spec == "demo":
        return demo("records", list(map(_example, demo_examples())))
    path, notices = existing(spec), list[str]()

    def read(file: Path) -> list[Example]:
        return read_records(file, _SCHEMA, notices, _example)

    return Texts(path.name, *read_splits(path, seed, read, lambda example: example.records), notices)
