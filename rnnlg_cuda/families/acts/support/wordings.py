"""A corpus's sentences with their values taken out, each with the shape of the act that it says."""

from collections.abc import Iterable
from typing import NamedTuple

from rnnlg_cuda.families.acts.text.entries import Entry

ONE = "one"
Tokens = tuple[str, ...]


class Mark(NamedTuple):
    """What a wording needs of one item of an act."""

    slot: str
    value_class: str
    form: str = ""
    """`one` for the number 1. `=` and a value for a wording that suits no other, as "a dozen" for 12."""

    @property
    def copied(self) -> bool:
        return self.value_class.startswith("_")

    @property
    def literal(self) -> bool:
        return self.form.startswith("=")

    @property
    def token(self) -> str:
        """Unlike a model's slot token, it tells which of a slot's values stands there."""
        return f"SLOT_{self.slot}#{self.value_class[1:].partition(' ')[0]}"


class Wording(NamedTuple):
    type: str
    marks: frozenset[Mark]
    tokens: Tokens

    @property
    def shape(self) -> tuple[str, frozenset[Mark]]:
        return self.type, self.marks

    @property
    def slots(self) -> set[str]:
        return {mark.slot for mark in self.marks}

    def to_json(self) -> str:
        """One line, since a run may hold thousands. No part of it can hold a tab, nor a token a space."""
        return "\t".join(
            [self.type, " ".join(self.tokens), *(part for m in sorted(self.marks) for part in m)]
        )

    @classmethod
    def from_json(cls, line: str) -> "Wording":
        name, text, *parts = line.split("\t")
        marks = map(Mark._make, zip(parts[::3], parts[1::3], parts[2::3], strict=True))
        return cls(name, frozenset(marks), tuple(text.split(" ")))


def is_value(token: str) -> bool:
    return token.startswith("SLOT_") and "#" in token


def slot_of(token: str) -> str:
    return token.removeprefix("SLOT_").rpartition("#")[0]


def literal(entry: Entry) -> Mark:
    return Mark(entry.slot, entry.value_class, "=" + " ".join(entry.value.lower().split()))


def by_type(wordings: Iterable[Wording]) -> dict[str, list[Wording]]:
    groups: dict[str, list[Wording]] = {}
    for wording in wordings:
        groups.setdefault(wording.type, []).append(wording)
    return groups
