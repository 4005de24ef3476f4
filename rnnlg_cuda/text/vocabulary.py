"""The tokens that a model can say, and the parts of an act that it can read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

UNK, EOS = 0, 1
RESERVED = ("<unk>", "</s>")
NO_ITEMS = ("NONE", "NONE")

T = TypeVar("T")
Ids = tuple[int, ...]


class Sizes(NamedTuple):
    """How many rows a network's tables need."""

    vocabulary: int
    types: int = 0
    features: int = 0
    slots: int = 0
    classes: int = 0
    sources: int = 0  # the words of another language


def slot_token(slot: str) -> str:
    return "SLOT_" + slot.upper()


def is_slot_token(token: str) -> bool:
    return token.startswith("SLOT_")


def _grown(known: Iterable[T], new: Iterable[T]) -> list[T]:
    return list(dict.fromkeys([*known, *new]))


class Vocabulary:
    """Tokens by id. Id 0 stands for any unknown word; id 1 both opens and closes a sentence."""

    def __init__(self, tokens: Iterable[str] = RESERVED) -> None:
        self.tokens = list(tokens)
        self._ids = {token: index for index, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.tokens == other.tokens

    def lookup(self, token: str) -> int:
        """The token's id, or `UNK`."""
        return self._ids.get(token, UNK)

    def extended(self, tokens: Iterable[str]) -> "Vocabulary":
        return Vocabulary(_grown(self.tokens, tokens))


@dataclass(frozen=True)
class Ontology:
    """Act types, (slot, class) features, slots and classes, each in the order of its ids."""

    types: list[str] = field(default_factory=list)
    features: list[tuple[str, str]] = field(default_factory=list)
    slots: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)

    def extended(self, types: Iterable[str], features: Iterable[tuple[str, str]]) -> "Ontology":
        """A copy with the new names appended in sorted order, so that existing ids stay."""
        pairs = sorted(features)
        return Ontology(
            _grown(self.types, sorted(types)),
            _grown(self.features, pairs),
            _grown(self.slots, (slot for slot, _ in pairs)),
            _grown(self.classes, sorted(value_class for _, value_class in pairs)),
        )
