"""The columns that a kind of corpus has, and how they are found under the names that people give them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rnnlg_cuda.errors import InputError

HEADER_ROWS = 30  # a table's header is looked for in this many

Record = dict[str, Any]
Rows = Iterator[tuple[str, Any]]  # where each stands, and the row or the error that reading it gave


class Fields(Record):
    """A record under the schema's own names. `others` are the further columns, each a name and a value."""

    def __init__(self, names: Sequence[str], values: Sequence[Any], columns: dict[str, int]) -> None:
        super().__init__({column: values[index] for column, index in columns.items() if index < len(values)})
        self._row = names, values, columns.values()

    @property
    def others(self) -> list[tuple[str, Any]]:
        names, values, taken = self._row
        return [pair for index, pair in enumerate(zip(names, values, strict=False)) if index not in taken]


class NoHeader(InputError):
    """A table names none of the columns that were wanted."""


@dataclass(frozen=True, eq=False)
class Schema:
    columns: dict[str, tuple[str, ...]]  # each one's spellings, the likeliest first
    required: tuple[str, ...]
    described: str  # the required columns, for messages
    most_unnamed: int = 0  # how many of the columns a row may give, in order, without their names
    starts_a_row: Callable[[str], bool] = lambda cell: False  # recognises a table that has no header
    keeps_others: bool = False  # further columns are kept, under their names in lower case


def column_key(name: str) -> str:
    """`Price Range`, `price_range` and `pricerange` name one column."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=256)
def columns_of(names: tuple[str, ...], schema: Schema) -> dict[str, int]:
    """Where each known column is. The likelier name wins, so `text` may stand beside `output`."""
    plain = list(map(column_key, names))
    others = {name.strip().lower(): (key,) for name, key in zip(names, plain, strict=True) if key}
    found = {}
    for column, spellings in ((others if schema.keeps_others else {}) | schema.columns).items():
        spelling = next((spelling for spelling in spellings if spelling in plain), None)
        if spelling:
            if plain.count(spelling) > 1:
                raise InputError(f"two columns are called {spelling!r}")
            found[column] = plain.index(spelling)
    return found


def fields_of(record: Any, schema: Schema) -> Fields:
    if isinstance(record, Fields):
        return record
    if isinstance(record, list) and len(schema.required) <= len(record) <= schema.most_unnamed:
        return Fields((), record, {column: index for index, column in enumerate(schema.columns)})
    if isinstance(record, dict):
        return Fields(names := tuple(record), list(record.values()), columns_of(names, schema))
    raise InputError(f"expected {schema.described}")


def is_header(cells: Sequence[str], schema: Schema, place: str) -> bool:
    try:
        return set(schema.required) <= columns_of(tuple(cells), schema).keys()
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave at the end of a row."""
    # A workbook's cell is a subclass, which `strip` would turn into a plain string.
    stripped = [cell if cell == cell.strip() else cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def named(rows: Rows, header: list[str] | None, schema: Schema, unnamed: int, advice: str) -> Rows:
    """Rows of cells as records. With no header, the first row sets the width, up to `unnamed` cells."""
    width, names = len(header or ()), columns_of(tuple(header or schema.columns), schema)
    for place, cells in rows:
        if isinstance(cells, InputError):
            yield place, cells
        elif cells and cells != header:
            width = width or max(len(schema.required), min(len(cells), unnamed))
            if len(cells) > width:
                yield place, InputError(f"{len(cells)} cells where {width} were expected; {advice}")
            else:
                yield place, Fields(header or (), cells, names)
