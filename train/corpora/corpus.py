"""A corpus in three splits."""

import hashlib
import random
from dataclasses import dataclass, field, replace
from functools import cached_property

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text import Example, Style
from rnnlg_cuda.text.entries import special_class
from rnnlg_cuda.text.verbatim import verbatim_slots


@dataclass(frozen=True)
class Corpus:
    """`style` says how the text is tokenised and scored. `notices` are lines for the user to see."""

    name: str
    style: Style
    train: list[Example] = field(repr=False)
    valid: list[Example] = field(repr=False)
    test: list[Example] = field(repr=False)
    notices: list[str] = field(default_factory=list)

    @property
    def splits(self) -> dict[str, list[Example]]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    @cached_property
    def verbatim(self) -> set[str]:
        """The slots whose values the training texts say word for word."""
        if self.style == "plain":
            return verbatim_slots(self.train)
        items = {item for example in self.train for item in example.act.items}
        return {item.slot for item in items if not special_class(item.value)}

    def share(self, fraction: float) -> "Corpus":
        """The leading `fraction` of train and valid, at least one example of each, and all of test."""
        if not 0 < fraction <= 1:
            raise InputError(f"the share of the corpus must be above 0 and at most 1, not {fraction}")
        train, valid = (split[: max(1, int(len(split) * fraction))] for split in (self.train, self.valid))
        return replace(self, train=train, valid=valid)

    def digest(self) -> str:
        """A hash of what training sees. The files' names, format and spacing do not affect it."""
        digest = hashlib.sha256(self.style.encode())
        for split in self.splits.values():
            rows = [(e.act.type, *map(tuple, e.act.items), e.act.domain, e.text.split()) for e in split]
            digest.update(ascii(rows).encode())
        return digest.hexdigest()


def split_examples(name: str, examples: list[Example], seed: int, notices: list[str]) -> Corpus:
    """Shuffle, and hold out a tenth for validation and a tenth for testing.

    The first example of each act type, slot and special value stays in training, so that a model knows all
    that the file names.
    """
    if len(examples) < 3:
        raise InputError(f"{name}: too few examples ({len(examples)}) to split into train, valid and test")
    known: set[object] = set()
    kept: list[Example] = []
    others: list[Example] = []
    for example in random.Random(seed).sample(examples, len(examples)):
        parts = {example.act.type, *((item.slot, special_class(item.value)) for item in example.act.items)}
        (others if parts <= known else kept).append(example)
        known |= parts
    ordered = kept + others
    size = max(1, len(ordered) // 10)
    return Corpus(name, "plain", ordered[: -2 * size], ordered[-2 * size : -size], ordered[-size:], notices)
