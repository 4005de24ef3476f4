"""A corpus of acts and their sentences."""

import hashlib
import random
from dataclasses import dataclass, field, replace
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
    spare: list[Example] = field(default_factory=list, repr=False, compare=False)
    """The rows of `valid` and `test` that were held out of a training file, and not supplied as such."""

    def whole(self) -> "Corpus":
        """With the spare rows back in training. That also serves for validation, if nothing else is left."""
        back = set(map(id, self.train + self.spare))
        valid, test = ([one for one in split if id(one) not in back] for split in (self.valid, self.test))
        train = self.train + self.spare
        return Corpus(self.name, self.style, train, valid or train, test if test == self.test else [])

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
    if 0 < len(examples) < 3:  # a row or two, to be added with --init
        return Corpus(name, "plain", examples, examples, examples, notices)
    train, valid, test = held_out(name, _shuffled(examples, seed))
    return Corpus(name, "plain", train, valid, test, notices, valid + test)


def completed(
    name: str, style: Style, splits: dict[str, list[Example]], seed: int, notices: list[str]
) -> Corpus:
    """A folder's splits. Those that it lacks are held out of its training file."""
    train, valid, test = splits["train"], splits.get("valid"), splits.get("test")
    if test is None:
        split = split_examples(name, train, seed, notices)
        if valid is None or not split.spare:
            return replace(split, style=style, valid=valid or split.valid)
        return Corpus(name, style, split.train + split.valid, valid, split.test, notices, split.test)
    if valid is not None:
        return Corpus(name, style, train, valid, test, notices)
    if len(train) < TINY:
        notices.append(
            f"there is no validation split, so the {len(train)} training examples serve as one too"
        )
        return Corpus(name, style, train, train, test, notices)
    shuffled, size = _shuffled(train, seed), len(train) // 10
    notices.append(f"there is no validation split, so {size:,} training examples are held out as one")
    return Corpus(name, style, shuffled[:-size], shuffled[-size:], test, notices, shuffled[-size:])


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
