"""A corpus in three splits."""

import hashlib
import random
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text import Example, Style
from rnnlg_cuda.text.entries import special_class
from rnnlg_cuda.text.verbatim import verbatim_slots

T = TypeVar("T")


class Splits(Generic[T]):
    """What every kind of corpus has. `notices` are lines for the user to see."""

    name: str
    train: list[T]
    valid: list[T]
    test: list[T]
    notices: list[str]

    @property
    def splits(self) -> dict[str, list[T]]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    def share(self, fraction: float) -> Self:
        """The leading `fraction` of train and valid, at least one example of each, and all of test."""
        if not 0 < fraction <= 1:
            raise InputError(f"the share of the corpus must be above 0 and at most 1, not {fraction}")
        train, valid = (split[: max(1, int(len(split) * fraction))] for split in (self.train, self.valid))
        return replace(self, train=train, valid=valid)  # type: ignore[type-var]

    def digest(self) -> str:
        """A hash of what training sees. The files' names, format and spacing do not affect it."""
        return hashlib.sha256(ascii(self.splits).encode()).hexdigest()


@dataclass(frozen=True)
class Corpus(Splits[Example]):
    """Acts and their sentences. `style` says how the text is tokenised and scored."""

    name: str
    style: Style
    train: list[Example] = field(repr=False)
    valid: list[Example] = field(repr=False)
    test: list[Example] = field(repr=False)
    notices: list[str] = field(default_factory=list)

    @cached_property
    def verbatim(self) -> set[str]:
        """The slots whose values the training texts say word for word."""
        if self.style == "plain":
            return verbatim_slots(self.train)
        items = {item for example in self.train for item in example.act.items}
        return {item.slot for item in items if not special_class(item.value)}

    def digest(self) -> str:
        digest = hashlib.sha256(self.style.encode())
        for split in self.splits.values():
            rows = [(e.act.type, *map(tuple, e.act.items), e.act.domain, e.text.split()) for e in split]
            digest.update(ascii(rows).encode())
        return digest.hexdigest()


def held_out(name: str, ordered: list[T], parts: int = 10) -> tuple[list[T], list[T], list[T]]:
    """Train, valid and test, where each of the last two is one of so many parts."""
    if len(ordered) < 3:
        raise InputError(f"{name}: too few examples ({len(ordered)}) to split into train, valid and test")
    size = max(1, len(ordered) // parts)
    return ordered[: -2 * size], ordered[-2 * size : -size], ordered[-size:]


def split_examples(name: str, examples: list[Example], seed: int, notices: list[str]) -> Corpus:
    """Shuffle, and hold out a tenth for validation and a tenth for testing.

    The first example of each act type, slot and special value stays in training, so that a model knows all
    that the file names.
    """
    known: set[object] = set()
    kept: list[Example] = []
    others: list[Example] = []
    for example in random.Random(seed).sample(examples, len(examples)):
        parts = {example.act.type, *((item.slot, special_class(item.value)) for item in example.act.items)}
        (others if parts <= known else kept).append(example)
        known |= parts
    return Corpus(name, "plain", *held_out(name, kept + others), notices)
