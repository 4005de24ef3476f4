"""Reads acts and their sentences from a file."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.notation import Act, Clues, Example, format_act, needs_clues, parse_act
from rnnlg_cuda.families.acts.text.objects import notation_of
from train.families.acts.slot_columns import SlotColumns, slot_columns
from train.readers.schema import Fields, NoHeader, Record, Schema
from train.readers.tables import Table, cell

MAX_WORDS = 200
MAX_CHARACTERS = 2000


def _is_act(cell: str) -> bool:
    try:
        parse_act(cell)
    except InputError:
        return False
    # "Corpus (draft)" is a title, though it would parse.
    return not re.fullmatch(r"[^=\[]*\w \([^=]+\)", cell)


SCHEMA = Schema(
    {
        "act": (
            *("act", "mr", "da", "dialogueact", "dialogact", "dact", "meaningrepresentation", "input"),
            *("dialogueacts", "dialogacts", "acttype", "intent"),
        ),
        "text": ("text", "ref", "reference", "sentence", "utterance", "humanreference", "target", "output"),
        "handcrafted": ("handcrafted", "hdc"),
        "domain": ("domain",),
    },
    ("act", "text"),
    "an 'act' (or 'mr') and a 'text' (or 'ref') column",
    most_unnamed=3,
    starts_a_row=_is_act,
)
_UNTYPED = replace(SCHEMA, required=("text",))


def read_examples(path: Path, notices: list[str], **options: Any) -> list[Example]:
    return read_together([path], notices, **options)[0]


def read_together(
    paths: Sequence[Path],
    notices: list[str],
    domain: str | None = None,
    domain_column: bool = False,
    skip: bool = False,
    slots: Iterable[str] = (),
) -> list[list[Example]]:
    """Each file's examples. The files are read together, since any of them may show that a word or a
    column is a slot. `slots` are known to be."""
    tables = [_table(path, notices) for path in paths]
    columns = slot_columns(tables, notices)
    parse, known = cache(parse_act), set(slots)

    def read(fields: Fields, layout: SlotColumns | None, shown: set[str]) -> Act:
        written = layout.act(fields) if layout else _written(fields)
        own_domain = cell(fields, "domain") if domain_column else domain
        if not needs_clues(written):
            return parse(written, own_domain)
        act = parse_act(written, own_domain, Clues(shown, str(fields.get("text") or "")))
        with suppress(InputError):
            if parse(written, own_domain) == act:
                return act
        # The act is saved and read again where there are no clues, so it gets its quotes now.
        return replace(act, source=format_act(act.type, act.items))

    records = [(fields, columns.get(table)) for table in tables for fields in table.records]
    if any(needs_clues(str(fields.get("act"))) for fields, _ in records):
        for fields, layout in records:
            with suppress(InputError):  # reported below, if it remains
                known.update(item.slot for item in read(fields, layout, set()).items)

    def examples(table: Table) -> list[Example]:
        return table.each(lambda fields: _example(read(fields, columns.get(table), known), fields), skip)

    return list(map(examples, tables))


def _table(path: Path, notices: list[str]) -> Table:
    """A table with a column for each slot needs none for the act's type."""
    try:
        return Table(path, SCHEMA, notices)
    except NoHeader as error:
        with suppress(NoHeader):
            table = Table(path, _UNTYPED, notices)
            if any(fields.others for fields in table.records):
                return table
        raise error from None


def _written(fields: Record) -> str:
    given = fields.get("act")
    return notation_of(given if isinstance(given, dict | list) else cell(fields, "act"))


def _example(act: Act, fields: Record) -> Example:
    columns = ("text", "handcrafted") if str(fields.get("handcrafted") or "").strip() else ("text",)
    texts = [cell(fields, column) for column in columns]
    for text in texts:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        if len(text) > 2 * MAX_WORDS and len(text.split()) > MAX_WORDS:
            raise InputError(f"the text has {len(text.split())} words; the limit is {MAX_WORDS}")
    return Example(act, *texts)
