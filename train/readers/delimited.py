"""The rows of a CSV or TSV file, whichever separator and quoting it was saved with."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from rnnlg_cuda.errors import InputError
from train.readers.schema import HEADER_ROWS, NoHeader, Rows, Schema, is_header, named, trimmed

DELIMITERS = ",\t;|"
NONE = "\x1f"  # stands as the delimiter of a table with one column
FENCE = "```"  # round a table that was pasted from Markdown

csv.field_size_limit(1 << 30)  # the file's own limit is enough, and a cell may hold a whole document


def table_records(text: str, schema: Schema, path: Path, notices: list[str]) -> Rows:
    lines = text.split("\n", HEADER_ROWS)
    start, delimiter, header = _find_header(lines[:HEADER_ROWS], schema)
    if any(re.search(r"\w", line) for line in lines[:start]):
        notices.append(f"{path}: the table starts on line {start + 1}; what is above it was passed over")
    body = "\n".join(lines[start:])
    if any(line.startswith(FENCE) for line in lines[:start]):
        body = body.rstrip().removesuffix("\n" + FENCE)
    if header and all(len(name) > 1 and name[0] == name[-1] == "'" for name in header):
        rows, header = _single_quoted(body, delimiter, start), [name[1:-1].strip() for name in header]
    else:
        rows = cells_of(body, delimiter, path, notices, start, len(header or schema.required))
    # Without names a third cell could as well be the rest of a text that holds the delimiter.
    unnamed = schema.most_unnamed if delimiter == "\t" else 2
    return named(rows, header, schema, unnamed, f"quote any that holds {delimiter!r}")


def cells_of(
    text: str, delimiter: str, path: Path, notices: list[str], start: int = 0, width: int = 2
) -> Rows:
    """Each row's cells. The text begins after `start` lines of the file, and should have `width` columns."""
    if delimiter in (NONE, "\t") and not _has_quoting(text, delimiter, path, notices, start, width):
        lines = enumerate(text.split("\n"), start + 1)
        return ((f"line {number}", trimmed(line.split(delimiter))) for number, line in lines)
    return _double_quoted(text, delimiter, path, notices, start)


def _has_quoting(text: str, delimiter: str, path: Path, notices: list[str], start: int, width: int) -> bool:
    """A spreadsheet quotes whole cells and doubles the marks inside. In typed text a mark is only text."""
    whole = re.compile(rf'(?:^|(?<={delimiter})) *"((?:[^"]|"")*+)" *(?={delimiter}|$)', re.MULTILINE)
    cells = list(whole.finditer(text))

    def line_of(cell: re.Match[str]) -> int:
        return start + 1 + text.count("\n", 0, cell.start())

    def spans_rows(cell: re.Match[str]) -> bool:
        if "\n" not in cell[1] or delimiter == NONE:
            return False
        end = text.find("\n", cell.end())
        lines = text[text.rfind("\n", 0, cell.start()) + 1 : end if end >= 0 else None].split("\n")
        return delimiter in cell[1] or all(line.count(delimiter) >= width - 1 for line in lines if line)

    spanning = next(filter(spans_rows, cells), None)
    proven = any(re.search(f'["\\n{delimiter}]', cell[1]) and not spans_rows(cell) for cell in cells)
    proven = proven or len(cells) >= len(re.findall(r"(?m)^.*\S", text)) - 1 > 1
    if proven and spanning:
        raise InputError(
            f"line {line_of(spanning)}: a quotation mark opens a cell that runs over whole rows; "
            "if it is text, quote its cell and double it"
        )
    if proven or spanning or not cells or '"' in whole.sub("", text):
        return proven
    notices.append(
        f"{path}: the quotation marks round {len(cells):,} cells, from line {line_of(cells[0])}, were "
        'taken for a spreadsheet\'s and dropped; if they are text, write """ for each'
    )
    return True


def _double_quoted(text: str, delimiter: str, path: Path, notices: list[str], start: int) -> Rows:
    body, warned = io.StringIO(text), delimiter == NONE
    reader = csv.reader(iter(body.readline, ""), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        before, position = reader.line_num, body.tell()
        place = f"line {start + before + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield place, InputError(f"a quotation mark is unmatched or not doubled ({error})")
            body.seek(position)  # the open quote may have swallowed good rows
            body.readline()
            start += before + 1
            reader = csv.reader(iter(body.readline, ""), reader.dialect)
            continue
        if reader.line_num > before + 1 and len(cells) > 1 and not warned:
            lines = filter(None, text[position : body.tell()].split("\n"))
            if warned := all(line.count(delimiter) >= len(cells) - 1 for line in lines):
                notices.append(
                    f"{path}: lines {start + before + 1} to {start + reader.line_num} were read as one row, "
                    "since a quotation mark spans them; if it is text, quote its cell and double it"
                )
        yield place, trimmed(cells)


def _single_quoted(text: str, delimiter: str, start: int) -> Rows:
    """An apostrophe inside such a cell may be bare, doubled or after a backslash."""
    for number, line in enumerate(text.split("\n"), start + 1):
        if row := re.fullmatch(r"'(.*)'", line.strip(f" {delimiter}")):
            cells = re.split(rf"' *{re.escape(delimiter)} *'", row[1])
            yield f"line {number}", trimmed([re.sub(r"['\\]'", "'", cell) for cell in cells])
        elif line.strip(f" {delimiter}"):
            yield (
                f"line {number}",
                InputError("the header's cells are in single quotes, and this row's are not"),
            )


def _split(line: str, delimiter: str) -> list[str]:
    return trimmed(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)))


def _find_header(lines: Sequence[str], schema: Schema) -> tuple[int, str, list[str] | None]:
    """The line on which the table starts, its delimiter, and its column names if it has any."""
    for number, line in enumerate(lines):
        rows = {delimiter: _split(line, delimiter) for delimiter in DELIMITERS}
        for delimiter, cells in rows.items():
            if len(cells) > 1 and is_header(cells, schema, f"line {number + 1}"):
                return number, delimiter, cells
        for delimiter in sorted(rows, key=lambda delimiter: delimiter != "\t"):
            if len(rows[delimiter]) > 1 and schema.starts_a_row(rows[delimiter][0]):
                # Only names may precede: anything else with brackets is an example with a malformed act.
                earlier = [n for n in range(number) if re.search(r"\w[(\[]", lines[n])]
                return min(earlier, default=number), delimiter, None
    for number, line in enumerate(lines):  # only now, since a title could be a column's name
        delimiter = next((mark for mark in DELIMITERS if mark in line), NONE)
        if len(cells := _split(line, delimiter)) == 1 and is_header(cells, schema, f"line {number + 1}"):
            return number, delimiter, cells
    raise NoHeader(f"line 1: found no header naming {schema.described}")
