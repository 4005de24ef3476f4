"""Reads acts and sentences from JSON, JSON Lines, CSV and TSV."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text import Act, Example, parse_act
from train.corpora.files import format_of, read_text

MAX_WORDS = 200
MAX_CHARACTERS = 2000

FORMATS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")
COLUMNS = {
    "act": ("act", "mr", "da", "dialogueact", "dialogact", "dact", "meaningrepresentation", "input"),
    "text": ("text", "ref", "reference", "sentence", "utterance", "humanreference", "target", "output"),
    "handcrafted": ("handcrafted", "hdc"),
    "domain": ("domain",),
}
_DELIMITERS = ",\t;|"
_HEADER_LINES = 30

Record = dict[str, Any]


def read_examples(
    path: Path, notices: list[str], domain: str | None = None, domain_column: bool = False
) -> list[Example]:
    """Every example in a file. `notices` gets a line for anything that was passed over."""
    kind = format_of(path)
    if kind not in FORMATS:
        raise InputError(f"{path}: not a known kind of corpus file; use one of {', '.join(FORMATS)}")
    text = read_text(path)
    try:
        records = json_records(text) if "json" in kind else _table_records(text, path, notices)
        parse = lru_cache(maxsize=None)(parse_act)
        examples = []
        for place, record in records:
            try:
                fields = _fields(record)
                act = parse(_cell(fields, "act"), _cell(fields, "domain") if domain_column else domain)
                examples.append(_example(act, fields))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    if not examples:
        raise InputError(f"{path}: holds no examples")
    return examples


def json_records(text: str) -> Iterator[tuple[str, Any]]:
    """Each element of a JSON array, or each value of a JSON Lines file, and where it stands."""
    # The RNNLG header becomes blank lines, which keeps the line numbers in messages true.
    header = re.match(r"(?:\s*#.*)*", text)
    assert header
    text = "\n" * header[0].count("\n") + text[header.end() :]
    if re.match(r"\s*\[\s*[\[{\]]", text):
        for row, record in enumerate(_decoded(text, 1), 1):
            yield f"row {row}", record
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"line {number}", _decoded(line, number)


def _decoded(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"line {line}: truncated or invalid JSON ({error.msg.removesuffix(' at')})"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"line {first_line}: invalid JSON (nested too deeply, or a vast number)") from None


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> dict[str, int]:
    """Where each known column is. The likelier name wins, so `text` may stand beside `output`."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    found = {}
    for column, spellings in COLUMNS.items():
        spelling = next((spelling for spelling in spellings if spelling in plain), None)
        if spelling:
            if plain.count(spelling) > 1:
                raise InputError(f"two columns are called {spelling!r}")
            found[column] = plain.index(spelling)
    return found


def _fields(record: Any) -> Record:
    if isinstance(record, list) and len(record) in (2, 3):
        return dict(zip(COLUMNS, record, strict=False))
    if isinstance(record, dict):
        values = list(record.values())
        return {column: values[index] for column, index in _columns(tuple(record)).items()}
    raise InputError("expected an act, a text and at most a handcrafted text")


def _cell(fields: Record, column: str) -> str:
    value = fields.get(column)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"the {column} is missing")
    if not isinstance(value, str):
        raise InputError(f"the {column} is not a string")
    if not value.isascii() and re.search(r"[\ud800-\udfff]", value):
        raise InputError(f"the {column} holds half of a surrogate pair")
    # Not trimmed: to the benchmark's normaliser, a space after the final full stop makes a difference.
    return value


def _example(act: Act, fields: Record) -> Example:
    columns = ("text", "handcrafted") if str(fields.get("handcrafted") or "").strip() else ("text",)
    texts = [_cell(fields, column) for column in columns]
    for text in texts:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        if len(text) > 2 * MAX_WORDS and len(text.split()) > MAX_WORDS:
            raise InputError(f"the text has {len(text.split())} words; the limit is {MAX_WORDS}")
    return Example(act, *texts)


def _table_records(text: str, path: Path, notices: list[str]) -> Iterator[tuple[str, Any]]:
    lines = text.split("\n", _HEADER_LINES)
    start, delimiter, header = _find_header(lines[:_HEADER_LINES])
    if any(re.search(r"\w", line) for line in lines[:start]):
        notices.append(f"{path}: the table starts on line {start + 1}; what is above it was passed over")
    start += header is not None
    body = io.StringIO("\n".join(lines[start:]))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = len(header) if header else 0
    while True:
        place = f"line {start + reader.line_num + 1}"
        try:
            cells = _trimmed(next(reader))
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{place}: a quotation mark is unmatched or not doubled ({error})") from None
        if not cells or cells == header:
            continue
        # Without names a third cell could as well be the rest of a text that holds the delimiter.
        width = width or (min(len(cells), 3) if delimiter == "\t" else 2)
        if len(cells) > width:
            raise InputError(
                f"{place}: {len(cells)} cells where {width} were expected; quote any that holds {delimiter!r}"
            )
        names = _columns(tuple(header)) if header else {"act": 0, "text": 1, "handcrafted": 2}
        yield place, {column: cells[index] for column, index in names.items() if index < len(cells)}


def _trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave at the end of a row."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str] | None]:
    """The line on which the table starts, its delimiter, and its column names if it has any."""
    for number, line in enumerate(lines):
        rows = {
            delimiter: _trimmed(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)))
            for delimiter in _DELIMITERS
        }
        for delimiter, cells in rows.items():
            try:
                named = len(cells) > 1 and {"act", "text"} <= _columns(tuple(cells)).keys()
            except InputError as error:
                raise InputError(f"line {number + 1}: {error}") from None
            if named:
                return number, delimiter, cells
        for delimiter in sorted(rows, key=lambda delimiter: delimiter != "\t"):
            if len(rows[delimiter]) > 1 and _is_act(rows[delimiter][0]):
                # Only names may precede: anything else with brackets is an example with a malformed act.
                earlier = [n for n in range(number) if re.search(r"\w[(\[]", lines[n])]
                return min(earlier, default=number), delimiter, None
    raise InputError("line 1: found no header naming an 'act' (or 'mr') and a 'text' (or 'ref') column")


def _is_act(cell: str) -> bool:
    try:
        parse_act(cell)
    except InputError:
        return False
    # "Corpus (draft)" is a title, though it would parse.
    return not re.fullmatch(r"[^=\[]*\w \([^=]+\)", cell)
