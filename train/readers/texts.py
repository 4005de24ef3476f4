"""What corpora of text and of dialogues share."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text.lexicon import Unit
from rnnlg_cuda.text.turns import has_turn_ends, split_turns, without_markers
from train.readers.corpus import Splits, held_out
from train.readers.demos import demo_notice
from train.readers.schema import Record, Schema, fields_of
from train.readers.tables import cell, decoded

T = TypeVar("T")

MAX_TURNS = 1000
TURNS = ("turns", "utterances", "messages", "conversations", "conversation", "dialogue", "dialog")

_MESSAGE = Schema(
    {
        "role": ("role", "from", "speaker"),
        "name": ("name",),
        "content": ("content", "value", "text", "utterance"),
    },
    ("content",),
    "a message",
)
_UNSPOKEN = ("system", "developer", "tool", "function")


@dataclass(frozen=True)
class Texts(Splits[T]):
    """`unit` is how the text is meant to be tokenised."""

    name: str
    train: list[T] = field(repr=False)
    valid: list[T] = field(repr=False)
    test: list[T] = field(repr=False)
    notices: list[str] = field(default_factory=list)
    unit: Unit = "words"
    dialogue: bool = False


def demo(name: str, examples: list[T], dialogue: bool = False) -> Texts[T]:
    return Texts("demo", *held_out("demo", examples), [demo_notice(name)], dialogue=dialogue)


def existing(spec: str, *names: str) -> Path:
    if not (path := Path(spec).expanduser()).exists():
        raise InputError(f"{spec!r} is neither a file, a folder nor one of {', '.join(['demo', *names])}")
    return path


def _message(message: Record) -> tuple[str, str]:
    """Its speaker and its text, which is empty for an instruction or a tool's result."""
    fields = fields_of(message, _MESSAGE)
    if "content" not in fields:
        raise InputError("a message has no 'content'")
    role, content = str(fields.get("role") or ""), fields["content"] or ""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = " ".join(str(part.get("text") or "") for part in content)
    if not isinstance(content, str):
        raise InputError("a message's content is not a string")
    return str(fields.get("name") or role), "" if role.lower() in _UNSPOKEN else content


def with_listed_turns(fields: Record) -> Record:
    """The turns as a list of strings, which may be empty. Messages give the speakers too."""
    turns = fields["turns"]
    if isinstance(turns, str):
        in_a_cell = re.match(r'\s*\[\s*["{]', turns) and not has_turn_ends(turns)
        turns = decoded(turns, 1) if in_a_cell else list(split_turns(turns))
    if isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns):
        said = [(speaker, text) for speaker, text in map(_message, turns) if text.strip()]
        # One speaker's messages in a row are one turn.
        runs = [list(run) for _, run in groupby(said, lambda one: one[0] or object())]
        turns = [" ".join(text for _, text in run) for run in runs]
        fields = fields | {"speakers": [run[0][0] for run in runs]}
    if not isinstance(turns, list) or not all(isinstance(turn, str) for turn in turns):
        raise InputError("the turns must be a list of strings, or of messages with a 'role' and a 'content'")
    if len(turns) > MAX_TURNS:
        raise InputError(f"the dialogue has {len(turns):,} turns; the limit is {MAX_TURNS:,}")
    return fields | {"turns": list(map(without_markers, turns))}


def turns_of(fields: Record) -> tuple[str, ...]:
    turns = with_listed_turns(fields)["turns"]
    return tuple(" ".join(cell({"turn": turn}, "turn").split()) for turn in turns if turn.strip())
