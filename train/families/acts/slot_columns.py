"""Tables with a column for each slot, beside the sentence and perhaps the act's type."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.entries import special_class
from rnnlg_cuda.families.acts.text.notation import TYPE, listed, slot_name
from rnnlg_cuda.families.acts.text.objects import SLOTS_KEY, is_blank, notation_of, written
from rnnlg_cuda.families.acts.text.verbatim import find_values, tidy
from train.readers.cell_formats import Shown, typed
from train.readers.schema import Fields, column_key
from train.readers.tables import Table, cell

IGNORED = "#"  # opens the name of a column that is no slot
# A column whose values the sentences do not say is no slot if it has such a name, or if no value recurs.
_BOOKKEEPING = re.compile(r"id|no|row|index|notes?|comments?|remarks?|author|unnamed\d+")
FEWEST_DISTINCT = 10
_EMPTY = ("nan", "null", "n/a")  # unless the sentence says it
_NOTATION = re.compile(rf"\s*(?:{TYPE}\(.*\)|\w+\[.*\])\s*", re.DOTALL)
_FORMULA_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")

Uses = list[tuple[Any, str]]  # each of a column's values, with its row's sentence


@dataclass(frozen=True)
class SlotColumns:
    slots: frozenset[str]
    typed: bool  # whether a column gives the act's type

    def act(self, fields: Fields) -> str:
        """The row's act in the standard notation. An empty cell is a slot that the act does not have."""
        pairs = [(name, value) for name, value in _cells(fields) if slot_name(name) in self.slots]
        for name, value in pairs:
            if isinstance(value, str) and _FORMULA_ERROR.fullmatch(value):
                raise InputError(f"the column {name!r} holds the spreadsheet's error {value}")
        given = cell(fields, "act").strip() if self.typed else "inform"
        if _is_type(given):
            return written("_".join(given.replace("? ", "?").split()), pairs)
        # Such as `request(area)`, whose slots the columns add to.
        given = notation_of(given)
        first = re.match(rf"{TYPE}(?=\s*\()", given)
        return f"{given}@{written(first[0] if first else 'inform', pairs)}" if pairs else given


def slot_columns(tables: Sequence[Table], notices: list[str]) -> dict[Table, SlotColumns]:
    """For those of the tables that have them. Which columns are slots is decided for all together."""
    tables = [table for table in tables if _names_types(table)]
    uses: dict[str, Uses] = defaultdict(list)
    for fields in (fields for table in tables for fields in table.records):
        for name, value in _cells(fields):
            uses[slot_name(name)].append((value, str(fields.get("text"))))
    slots = frozenset(name for name, rows in uses.items() if _is_slot(name, rows))
    found = {table: SlotColumns(slots, _has_types(table)) for table in tables} if slots else {}
    for table in tables:
        if not _has_types(table):
            _check_no_column_of_acts(table, uses)
    if found:
        notices.append(f"{tables[0].path}: {_described(uses, slots)}")
    return found


def _described(uses: Mapping[str, Uses], slots: frozenset[str]) -> str:
    ordinary = {name: [row for row in uses[name] if not special_class(str(row[0]))] for name in slots}
    groups = {
        "the slots are the columns {}": [name for name in uses if name in slots],
        "the sentences do not repeat the values of {}": [
            name for name in uses if name in slots and not _is_copied(ordinary[name])
        ],
        "passed over {}": [name for name in uses if name not in slots],
    }
    said = [text.format(", ".join(names)) for text, names in groups.items() if names]
    return "; ".join([*said, f"put {IGNORED} before the name of a column that is no slot"])


def _has_types(table: Table) -> bool:
    return any("act" in fields for fields in table.records)


def _is_type(given: Any) -> bool:
    return isinstance(given, str) and bool(re.fullmatch(r"\??[\w .-]+", given.strip()))


def _names_types(table: Table) -> bool:
    """Whether it has only the acts' types, or not even those. Beside whole acts, other columns are notes."""
    acts = [fields["act"] for fields in table.records if fields.get("act")]
    return not acts or 2 * sum(map(_is_type, acts)) > len(acts)


def _cells(fields: Fields) -> Iterator[tuple[str, Any]]:
    """Each filled cell of the further columns, under a name that a slot can have."""
    others: list[tuple[str, Any]] = [*fields.others, ("domain", fields.get("domain"))]
    for heading, given in others:
        nested = heading == SLOTS_KEY and isinstance(given, Mapping)
        for column, value in given.items() if nested else [(heading, given)]:
            # `Price (£)` is the slot `price`, and `Kids allowed?` is `kidsallowed`.
            name = re.sub(r"\(.*\)|[^\w .-]", "", column).strip()
            if column.lstrip().startswith(IGNORED) or not column_key(name) or is_blank(value):
                continue
            if not is_blank(value := _as_in(str(fields.get("text")), value)):
                yield name, value


def _is_said(value: Any, sentence: str) -> bool:
    members = value if isinstance(value, list) else [value]
    return bool(find_values(tidy(sentence), [str(one) for one in members if not is_blank(one)]))


def _as_in(sentence: str, value: Any) -> Any:
    """A date or a number is taken as the sentence writes it, so that it can be found there."""
    if isinstance(value, Shown):
        return value.as_in(sentence)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or _is_said(value, sentence):
        return value
    text = str(value).strip()
    if special_class(text):  # with a capital, as spreadsheets write `TRUE`, it could be taken for a name
        return text.lower()
    if text.startswith("["):
        return listed(text)
    return None if text.lower() in _EMPTY else typed(text).as_in(sentence)


def _is_copied(rows: Uses) -> bool:
    return 2 * sum(_is_said(*row) for row in rows) >= len(rows)


def _is_slot(name: str, rows: Uses) -> bool:
    if _is_copied(rows):
        return True
    if _BOOKKEEPING.fullmatch(column_key(name)):
        return False
    distinct = {str(value) for value, _ in rows if not special_class(str(value))}
    return len(distinct) < max(FEWEST_DISTINCT, len(rows))


def _check_no_column_of_acts(table: Table, uses: Mapping[str, Uses]) -> None:
    for name, rows in uses.items():
        if 2 * sum(bool(_NOTATION.fullmatch(str(value))) for value, _ in rows) > len(rows):
            raise InputError(f"{table.path}: the column {name!r} seems to hold acts; call it 'act'")
