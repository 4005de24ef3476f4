"""The rows of an Excel workbook. A cell is read as it is shown."""

import io
import warnings
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from train.readers import files
from train.readers.cell_formats import shown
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
                    rows = enumerate(map(_texts, sheet.iter_rows()), 1)
                    sheets[sheet.title] = {number: cells for number, cells in rows if cells}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"{path}: not an Excel workbook, or damaged or locked ({error!s:.80})") from None
    return sheets


def _texts(row: Sequence[Any]) -> list[str]:
    return trimmed([shown(cell.value, cell.number_format) for cell in row[:MOST_COLUMNS]])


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
