"""The rows of an Excel workbook. A cell is read as it is stored, and not as it is displayed."""

import datetime
import io
import warnings
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from train.readers import files
from train.readers.schema import HEADER_ROWS, NoHeader, Rows, Schema, is_header, named, trimmed

WORKBOOK = ".xlsx"
MOST_COLUMNS = 200

Sheet = dict[int, list[str]]  # the rows that hold anything, by number


def read_sheets(path: Path) -> dict[str, Sheet]:
    """Those that are not hidden."""
    from openpyxl import load_workbook

    data, sheets = io.BytesIO(files.read_bytes(path)), {}
    try:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > files.MAX_FILE_BYTES:
            raise files.too_large(path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            for sheet in load_workbook(data, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs save them wrongly
                    rows = enumerate(sheet.iter_rows(values_only=True), 1)
                    texts = ((n, trimmed(list(map(_text, row[:MOST_COLUMNS])))) for n, row in rows)
                    sheets[sheet.title] = {number: cells for number, cells in texts if cells}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"{path}: not an Excel workbook, or damaged or locked ({error!s:.80})") from None
    return sheets


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    elif isinstance(value, float):
        value = f"{value:.15g}"
    return "" if value is None else str(value)


def sheet_records(sheets: dict[str, Sheet], schema: Schema, path: Path, notices: list[str]) -> Rows:
    """From the one sheet that has the schema's columns."""
    starts = {title: start for title, sheet in sheets.items() if (start := _header_row(sheet, schema))}
    if not starts:
        raise NoHeader(f"row 1: found no header naming {schema.described}")
    if len(starts) > 1:
        first, second, *_ = starts
        raise InputError(f"the sheets {first!r} and {second!r} both hold a table; save each as its own file")
    ((title, start),) = starts.items()
    sheet = sheets[title]
    if min(sheet) < start:
        notices.append(f"{path}: the table starts on row {start}; what is above it was passed over")
    if sum(map(bool, sheets.values())) > 1:
        notices.append(f"{path}: only the sheet {title!r} has the columns, so the others were passed over")
    rows = ((f"row {number}", cells) for number, cells in sheet.items() if number > start)
    return named(rows, sheet[start], schema, 0, "give every column a name")


def _header_row(sheet: Sheet, schema: Schema) -> int | None:
    """A row of one cell comes last, since a title could be a column's name."""
    first = sorted(islice(sheet, HEADER_ROWS), key=lambda number: sum(map(bool, sheet[number])) == 1)
    return next((number for number in first if is_header(sheet[number], schema, f"row {number}")), None)
