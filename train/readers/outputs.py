"""Reads a file of some system's outputs, to be scored."""

from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from train.readers.files import format_of, read_lines
from train.readers.schema import NoHeader, Record, Schema
from train.readers.tables import TABLES, cell, read_records
from train.readers.workbooks import WORKBOOK

_OUTPUTS = Schema({"outputs": ("outputs", "output")}, ("outputs",), "the 'outputs'")


def read_texts(path: Path, count: int) -> list[str]:
    """The best output for each of a split's inputs, in order: from `test.outputs.jsonl`, a table with
    the column `output`, or one a line."""
    try:
        if not ("json" in format_of(path) or format_of(path) in TABLES):
            raise NoHeader
        outputs = read_records(path, _OUTPUTS, [], lambda fields: cell({"output": _first(fields)}, "output"))
    except NoHeader:
        if format_of(path) == WORKBOOK:
            raise
        outputs = read_lines(path)
        while len(outputs) > count and not outputs[-1]:
            outputs.pop()
    if len(outputs) != count:
        raise InputError(f"{path}: {len(outputs):,} outputs, but the split has {count:,} inputs")
    return outputs


def _first(fields: Record) -> Any:
    outputs = fields.get("outputs")
    return outputs[0] if isinstance(outputs, list) and outputs else outputs
