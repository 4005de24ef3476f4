"""What a run keeps of its corpus, to tell whether a sentence may be printed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from rnnlg_cuda.families.acts.checker.reading import Fact
from rnnlg_cuda.families.acts.support.wordings import Wording
from rnnlg_cuda.families.acts.text.notation import ASKED

LONGEST_SIGN = 3  # words
OPENING = 2  # words


def runs_of(words: Sequence[str]) -> set[str]:
    """Each run of words that could be a sign."""
    lengths = range(1, LONGEST_SIGN + 1)
    return {" ".join(words[at : at + n]) for n in lengths for at in range(len(words) - n + 1)}


def neighbours_of(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each slot token with the word before it, and with the word after it."""
    pairs = pairwise(["", *words, ""])
    return (pair for pair in pairs if pair[0].startswith("SLOT_") or pair[1].startswith("SLOT_"))


def opening_of(words: Sequence[str]) -> str:
    return " ".join(words[:OPENING])


@dataclass(frozen=True)
class Evidence:
    lines: tuple[str, ...] = ()
    """The wordings, as they are saved. All of a small table's, and one for each shape of a large corpus."""
    corrections: int = 0
    """So many of the first were added to a trained run. For their shapes, nothing else may be said."""
    fluent: frozenset[str] = frozenset()
    """The act types with so many wordings that a model learns to make new ones."""
    indivisible: frozenset[str] = frozenset()
    """The act types that lose their sense in parts, as "no hotel is cheap and central" does."""
    counted: frozenset[tuple[str, str]] = frozenset()
    """Each (type, slot) whose number counts what the other facts select, and so cannot be in two parts."""
    numeric: frozenset[str] = frozenset()
    """The slots that have had a number as their value."""
    capitalised: frozenset[str] = frozenset()
    """The slots whose values the corpus gives a capital where they open a sentence."""
    neighbours: frozenset[tuple[str, str]] = frozenset()
    openings: frozenset[tuple[str, str]] = frozenset()
    """Each fluent type, with the first words of each of its sentences."""
    signs: dict[Fact, frozenset[str]] = field(default_factory=dict)
    """For what the checker cannot confirm, the runs of words that occur with hardly anything else."""

    @cached_property
    def wordings(self) -> list[Wording]:
        return list(map(Wording.from_json, self.lines))

    def is_fluent(self, act_type: str) -> bool:
        return self.fluent.issuperset(act_type.split("@"))

    def may_split(self, act_type: str, values: Iterable[str]) -> bool:
        """Even a type that denies does so for each slot alone, if it gives none of them a value."""
        return act_type not in self.indivisible or all(value in (ASKED, "none") for value in values)

    def shows(self, fact: Fact, words: Sequence[str]) -> bool:
        return fact in self.signs and not self.signs[fact].isdisjoint(runs_of(words))

    def to_json(self) -> dict[str, Any]:
        saved: dict[str, Any] = {name: sorted(getattr(self, name)) for name in _NAMES}
        saved |= {name: sorted(map("\t".join, getattr(self, name))) for name in _PAIRS}
        signs = {"\t".join(fact): sorted(runs) for fact, runs in self.signs.items()}
        return saved | {"signs": signs, "corrections": self.corrections, "wordings": list(self.lines)}

    @classmethod
    def from_json(cls, data: Any) -> "Evidence":
        sets: dict[str, Any] = {name: frozenset(map(str, data[name])) for name in _NAMES}
        sets |= {name: frozenset(map(_pair, data[name])) for name in _PAIRS}
        if any(line.count("\t") % 3 != 1 for line in data["wordings"]):
            raise ValueError("wording")
        signs = {_pair(fact): frozenset(map(str, runs)) for fact, runs in data["signs"].items()}
        return cls(tuple(data["wordings"]), int(data["corrections"]), signs=signs, **sets)


_NAMES, _PAIRS = ("fluent", "indivisible", "numeric", "capitalised"), ("counted", "neighbours", "openings")


def _pair(text: str) -> tuple[str, str]:
    first, second = text.split("\t")
    return first, second
