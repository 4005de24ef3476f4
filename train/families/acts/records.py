"""Reads acts and their sentences from a file."""

import re
from functools import lru_cache
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.notation import Act, Example, parse_act
from rnnlg_cuda.families.acts.text.objects import read_act, written
from train.readers.schema import Record, Schema
from train.readers.tables import cell, read_records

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
        "act": ("act", "mr", "da", "dialogueact", "dialogact", "dact", "meaningrepresentation", "input"),
        "text": ("text", "ref", "reference", "sentence", "utterance", "humanreference", "target", "output"),
        "handcrafted": ("handcrafted", "hdc"),
        "domain": ("domain",),
    },
    ("act", "text"),
    "an 'act' (or 'mr') and a 'text' (or 'ref') column",
    most_unnamed=3,
    starts_a_row=_is_act,
)


def read_examples(
    path: Path, notices: list[str], domain: str | None = None, domain_column: bool = False, skip: bool = False
) -> list[Example]:
    parse = lru_cache(maxsize=None)(read_act)

    def example(fields: Record) -> Example:
        if isinstance(fields.get("act"), dict | list):
            fields = fields | {"act": written(fields["act"])}
        return _example(
            parse(cell(fields, "act"), cell(fields, "domain") if domain_column else domain), fields
        )

    return read_records(path, SCHEMA, notices, example, skip)


def _example(act: Act, fields: Record) -> Example:
    columns = ("text", "handcrafted") if str(fields.get("handcrafted") or "").strip() else ("text",)
    texts = [cell(fields, column) for column in columns]
    for text in texts:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        if len(text) > 2 * MAX_WORDS and len(text.split()) > MAX_WORDS:
            raise InputError(f"the text has {len(text.split())} words; the limit is {MAX_WORDS}")
    return Example(act, *texts)
