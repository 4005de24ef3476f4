"""A corpus of acts and their sentences."""

import hashlib
import random
from dataclasses import dataclass, field
from functools import cached_property

from rnnlg_cuda.families.acts.text.codec import Codec, Style
from rnnlg_cuda.families.acts.text.entries import special_class
from rnnlg_cuda.families.acts.text.notation import Example
from rnnlg_cuda.families.acts.text.verbatim import verbatim_slots
from train.families.acts.fitting import with_checker
from train.readers.corpus import Splits, held_out

TINY = 200  # with fewer training examples, none can be spared for validation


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

    @cached_property
    def codec(self) -> Codec:
        """With a checker, for judging any system's outputs."""
        return with_checker(Codec.fit(self.train, self.style, compose=True), self.train)

    def digest(self) -> str:
        digest = hashlib.sha256(self.style.encode())
        for split in self.splits.values():
            rows = [(e.act.type, *map(tuple, e.act.items), e.act.domain, e.text.split()) for e in split]
            digest.update(ascii(rows).encode())
        return digest.hexdigest()


def split_examples(name: str, examples: list[Example], seed: int, notices: list[str]) -> Corpus:
    """Shuffle, and hold out a tenth for validation and a tenth for testing."""
    return Corpus(name, "plain", *held_out(name, _shuffled(examples, seed)), notices)


def with_validation(
    examples: list[Example], seed: int, notices: list[str]
) -> tuple[list[Example], list[Example]]:
    """Training and validation splits, for a corpus that has only the first."""
    if len(examples) < TINY:
        notices.append(
            f"there is no validation split, so the {len(examples)} training examples serve as one too"
        )
        return examples, examples
    shuffled, size = _shuffled(examples, seed), len(examples) // 10
    notices.append(f"there is no validation split, so {size:,} training examples are held out as one")
    return shuffled[:-size], shuffled[-size:]


def _shuffled(examples: list[Example], seed: int) -> list[Example]:
    """The first example of each act type, slot and special value leads. It then stays in training, so that a
    model knows all that the file names."""
    known: set[object] = set()
    kept: list[Example] = []
    others: list[Example] = []
    for example in random.Random(seed).sample(examples, len(examples)):
        parts = {example.act.type, *((item.slot, special_class(item.value)) for item in example.act.items)}
        (others if parts <= known else kept).append(example)
        known |= parts
    return kept + others
