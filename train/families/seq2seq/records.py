"""Reads sentence pairs or dialogues from one file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text.turns import (
    MARKER,
    SPEAKER_END,
    TURN_END,
    Turns,
    has_turn_ends,
    marks_speakers,
    split_turns,
)
from train.readers.delimited import cells_of
from train.readers.files import format_of, read_text
from train.readers.schema import NoHeader, Record, Schema, column_key
from train.readers.tables import FORMATS, cell, read_records
from train.readers.texts import TURNS, turns_of, with_listed_turns
from train.readers.workbooks import WORKBOOK

Read = tuple[list[Turns], bool]  # and whether they are dialogues

_WANTED = (
    f"a 'source' and a 'target' column, or a dialogue's 'turns' (a list, or with {TURN_END} between them)"
)
_SOURCES = ("source", "src", "input", "context", "prompt")
_TARGETS = ("target", "tgt", "trg", "output", "response", "reply")
_DIALOGUES = Schema({"turns": (*TURNS, "text"), "speakers": ("speakers",)}, ("turns",), _WANTED)


class Spoken(str):
    """A turn that knows its speaker."""

    speaker: str

    def __repr__(self) -> str:
        """What a corpus's digest is taken from."""
        return repr((self.speaker, str(self)))


def spoken(fields: Record) -> Turns:
    fields = with_listed_turns(fields)
    turns, given, speakers = turns_of(fields), fields["turns"], fields.get("speakers")
    if not isinstance(speakers, list) or not all(isinstance(name, str | int) for name in speakers):
        raise InputError("--persona needs a 'speakers' list of names beside the turns")
    if len(speakers) != len(given):
        raise InputError(f"there are {len(given)} turns and {len(speakers)} speakers")
    names = (str(name) for name, turn in zip(speakers, given, strict=True) if turn.strip())
    made = tuple(map(Spoken, turns))
    for turn, name in zip(made, names, strict=True):
        turn.speaker = " ".join(name.encode(errors="replace").decode().split())
    return made


def read_file(
    path: Path, notices: list[str], languages: Sequence[str], dialogue: bool, persona: bool
) -> Read:
    """`dialogue` says what is wanted of a file that could hold either kind."""
    kind, kinds = format_of(path), set[str]()

    def example(fields: Record) -> Turns:
        if not fields:
            raise InputError(f"expected {_WANTED}")
        sides = [side for side in ("source", "target") if str(fields.get(side) or "").strip()]
        # Beside a pair, a column such as `dialogue` only numbers the rows.
        if "turns" in fields and (not sides or isinstance(fields["turns"], list)):
            kinds.add("dialogue")
            return spoken(fields) if persona else turns_of(fields)
        pair = tuple(" ".join(cell(fields, side).split()) for side in sides)
        if (dialogue or "json" not in kind) and any(map(has_turn_ends, pair)):
            kinds.add("context and reply")
            return turns_of({"turns": _context_and_reply(pair)})
        kinds.update(["pair"] * bool(pair))
        return pair

    source, target = map(column_key, languages) if languages else ("source", "target")
    columns = {"source": (source, *_SOURCES), "target": (target, *_TARGETS), "turns": TURNS}
    pairs = replace(_DIALOGUES, columns=_DIALOGUES.columns | columns, required=("source", "target"))
    for schema in (pairs, _DIALOGUES) if kind in FORMATS else ():
        try:
            examples = read_records(path, schema, notices, example)
        except NoHeader:
            if schema is _DIALOGUES and kind == WORKBOOK:
                raise
            continue
        if {"dialogue", "pair"} <= kinds:
            raise InputError(f"{path}: some records are dialogues, and some pairs of sentences")
        return examples, kinds != {"pair"}
    text = read_text(path)
    try:
        return _marked(text, kind) if has_turn_ends(text) else _tabbed(text, path, notices, dialogue)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None


def _context_and_reply(pair: Turns) -> list[str]:
    """A reply to a context that marks its speakers is one turn, however many messages it has."""
    marker = SPEAKER_END if marks_speakers(pair[0]) else TURN_END
    return list(split_turns(marker.join(pair)))


def _marked(text: str, kind: str) -> Read:
    """A dialogue a line. A table's other columns must not become part of it."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")]
    quoted = rf'(?im)(?:^|[,;\t])"[^"\n]*(?:{MARKER.pattern})[^"\n]*"(?:[,;\t]|$)|\A\s*\w+[,;\t]\w'
    if kind in (".csv", ".tsv") and (not has_turn_ends(lines[0][1]) or re.search(quoted, text)):
        raise InputError(
            f"line 1: name the one column that holds the {TURN_END} markers 'turns', in a header"
        )
    return [_dialogue(f"line {number}", line) for number, line in lines], True


def _tabbed(text: str, path: Path, notices: list[str], dialogue: bool) -> Read:
    """A pair or a dialogue a line, with a tab between its parts and no header."""
    rows = {}
    for place, cells in cells_of(text, "\t", path, notices) if "\t" in text else ():
        if isinstance(cells, InputError):
            raise InputError(f"{place}: {cells}")
        rows[place] = cells
    whole = [cells for cells in rows.values() if len(cells) > 1]
    if 2 * len(whole) <= sum(map(bool, rows.values())):
        raise InputError(f"line 1: found no tab between the parts of a line, and no header naming {_WANTED}")
    widths = {len(cells) for cells in whole}
    for number, column in enumerate(zip(*whole, strict=False), 1):
        labels = len(widths) == 1 and not any(" " in text or not text.isascii() for text in column)
        if labels or all(text.isdecimal() for text in column[1:]):
            raise InputError(f"line 1: column {number} looks like labels; add a header naming {_WANTED}")
    if not dialogue and len(widths) == 1 and widths != {2}:
        raise InputError(f"line 1: there are {widths.pop()} columns; add a header naming {_WANTED}")
    if not dialogue and widths != {2} and 10 * sum(len(cells) > 2 for cells in whole) < len(whole):
        place = next(place for place, cells in rows.items() if len(cells) > 2)
        raise InputError(f"{place}: {len(rows[place])} cells, where most lines hold a pair")
    dialogue = dialogue or widths != {2}
    what = "a dialogue with a tab between its turns" if dialogue else "a source, a tab and a target"
    notices.append(f"{path}: has no header that names its columns, so every line is read as {what}")
    return [_dialogue(place, cells) for place, cells in rows.items()], dialogue


def _dialogue(place: str, turns: str | list[str]) -> Turns:
    try:
        return turns_of({"turns": turns})
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
