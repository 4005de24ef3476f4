"""Reads records from JSON, JSON Lines, CSV, TSV and Excel workbooks, as people save them."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rnnlg_cuda.errors import InputError
from train.readers.delimited import table_records
from train.readers.files import format_of, read_text
from train.readers.schema import Fields, Record, Rows, Schema, fields_of
from train.readers.workbooks import WORKBOOK, read_sheets, sheet_records

TABLES = (".csv", ".tsv", WORKBOOK)
FORMATS = (".json", ".jsonl", ".ndjson", *TABLES, ".txt")

T = TypeVar("T")


class Table:
    """A file's records. `notices` gets a line for anything that is passed over."""

    def __init__(self, path: Path, schema: Schema, notices: list[str]) -> None:
        kind = format_of(path)
        if kind not in FORMATS:
            raise InputError(f"{path}: not a known kind of corpus file; use one of {', '.join(FORMATS)}")
        content = read_sheets(path) if kind == WORKBOOK else read_text(path)
        try:
            if not isinstance(content, str):
                rows = sheet_records(content, schema, path, notices)
            elif "json" in kind:
                rows = _json_rows(content)
            else:
                rows = table_records(content, schema, path, notices)
            self._rows = [(place, _fields_or_error(record, schema)) for place, record in rows]
        except InputError as error:
            raise type(error)(f"{path}, {error}") from None
        self.path, self.notices = path, notices

    @property
    def records(self) -> list[Fields]:
        """Those that could be read."""
        return [record for _, record in self._rows if isinstance(record, Fields)]

    def each(self, make: Callable[[Fields], T], skip: bool = False) -> list[T]:
        """What `make` gives for each record. With `skip`, one that cannot be read is only a notice."""
        made = []
        for place, record in self._rows:
            try:
                if isinstance(record, InputError):
                    raise record
                made.append(make(record))
            except InputError as error:
                message = f"{self.path}, {place}: {str(error).removeprefix(f'{place}: ')}"
                if not skip:
                    raise InputError(message) from None
                self.notices.append(f"skipped {message}")
        if not made:
            raise InputError(f"{self.path}: holds no examples")
        return made


def _fields_or_error(record: Any, schema: Schema) -> Fields | InputError:
    try:
        return record if isinstance(record, InputError) else fields_of(record, schema)
    except InputError as error:
        return error


def read_records(path: Path, schema: Schema, notices: list[str], make: Callable[[Record], T]) -> list[T]:
    return Table(path, schema, notices).each(make)


def read_object(path: Path) -> Record:
    """A file that is one JSON object."""
    text = _without_header(read_text(path))
    try:
        value = decoded(text, 1)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object")
    return value


def _without_header(text: str) -> str:
    """Leading comments become blank lines, which keeps the line numbers in messages true."""
    header = re.match(r"(?:\s*#.*)*", text)
    assert header
    return "\n" * header[0].count("\n") + text[header.end() :]


def json_records(text: str) -> Iterator[tuple[str, Any]]:
    """Each element of a JSON array, or each value of a JSON Lines file, and where it stands."""
    for place, record in _json_rows(text):
        if isinstance(record, InputError):
            raise record
        yield place, record


def _json_rows(text: str) -> Rows:
    text = _without_header(text)
    if re.match(r"\s*\[\s*[\[{\]]", text):
        for row, record in enumerate(decoded(text, 1), 1):
            yield f"row {row}", record
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                record = decoded(line, number)
            except InputError as error:
                record = error
            yield f"line {number}", record


def decoded(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"line {line}: truncated or invalid JSON ({error.msg.removesuffix(' at')})"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"line {first_line}: invalid JSON (nested too deeply, or a vast number)") from None


def cell(fields: Record, column: str) -> str:
    value = fields.get(column)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"the {column} is missing")
    if not isinstance(value, str):
        raise InputError(f"the {column} is not a string")
    if not value.isascii() and re.search(r"[\ud800-\udfff]", value):
        raise InputError(f"the {column} holds half of a surrogate pair")
    # Not trimmed: to the benchmark's normaliser, a space after the final full stop makes a difference.
    return value
