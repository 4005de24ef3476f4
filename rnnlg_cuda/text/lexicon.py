"""Plain text as token ids, and back.

A word token keeps the space before it, so joining tokens restores the text's own spacing and punctuation.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text import subwords
from rnnlg_cuda.text.characters import Splitter
from rnnlg_cuda.text.vocabulary import RESERVED, UNK, Ids, Sizes, Vocabulary

Unit = Literal["words", "compounds", "spaces", "subwords", "characters"]

MAX_INPUT_TOKENS = 1000
UNKNOWN = " " + RESERVED[UNK]  # as corpora such as the Penn Treebank write it

_RUN = r"[^\sALONE]+"
_JOINT = r"(?:[-._/\\:@+'’]+|(?<=\d),(?=\d))"  # within a file name, an address or a number
_PATTERNS = {
    "words": rf" ?(?:<unk>|WHOLE|{_RUN}(?:['’]{_RUN})*|\S)",
    "compounds": rf" ?(?:<unk>|WHOLE|(?:[.~]*/)?{_RUN}(?:{_JOINT}{_RUN})*|\S)",
    "spaces": r" \S+",
}
_SPLITTERS = {unit: Splitter(pattern) for unit, pattern in _PATTERNS.items()}


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def splitter_of(vocabulary: Vocabulary, unit: Unit = "words") -> Splitter | None:
    return Splitter(_PATTERNS[unit], map(str.strip, vocabulary.tokens)) if unit in _PATTERNS else None


def tokenise(text: str, unit: Unit, own: Splitter | None = None) -> list[str]:
    """For any unit but subwords, which only a `Lexicon` knows. `own` is a vocabulary's splitter."""
    if unit == "characters":
        return list(unicodedata.normalize("NFC", text))
    return (own or _SPLITTERS[unit]).findall(" " + _plain(text))


def check_input(tokens: int) -> None:
    if tokens > MAX_INPUT_TOKENS:
        raise InputError(f"it has {tokens:,} tokens; the limit is {MAX_INPUT_TOKENS:,}")


def saved_vocabulary(tokens: Any) -> Vocabulary:
    if tuple(tokens[:2]) != RESERVED or not all(isinstance(token, str) for token in tokens):
        raise InputError("its vocabulary is not a list of tokens")
    return Vocabulary(tokens)


def commonest(counts: Counter[str], min_count: int, most: int | None = None) -> list[str]:
    return [token for token, count in counts.most_common(most) if count >= min_count and token != UNKNOWN]


@dataclass(frozen=True)
class Lexicon:
    vocabulary: Vocabulary
    unit: Unit
    pieces: str = ""  # the model of its subwords

    def tokenise(self, text: str) -> list[str]:
        if self.pieces:
            return subwords.split(self.pieces, _plain(text))
        return tokenise(text, self.unit, self._splitter)

    @cached_property
    def _splitter(self) -> Splitter | None:
        return splitter_of(self.vocabulary, self.unit)

    def grown(self, texts: Iterable[str], min_count: int, most: int) -> "Lexicon":
        if self.unit == "subwords" and not self.pieces:
            model = subwords.learn(list(map(_plain, texts)), min_count, most)
            return Lexicon(self.vocabulary.extended(subwords.pieces(model)), self.unit, model)
        counts = Counter(token for text in texts for token in self.tokenise(text))
        vocabulary = self.vocabulary.extended(commonest(counts, min_count, most))
        if len(vocabulary) == len(RESERVED):
            raise InputError(f"no token occurs {min_count} times in the training text; lower --min-count")
        return Lexicon(vocabulary, self.unit, self.pieces)

    def encode(self, text: str) -> Ids:
        return tuple(map(self.vocabulary.lookup, self.tokenise(text)))

    def recognise(self, text: str) -> Ids:
        """For what a model reads: an unknown word is tried in other letter cases."""
        lookup = self.vocabulary.lookup
        return tuple(lookup(t) or lookup(t.lower()) or lookup(t.title()) for t in self.tokenise(text))

    def unknown(self, text: str) -> list[str]:
        pairs = zip(self.tokenise(text), self.recognise(text), strict=True)
        return [token.strip() for token, index in pairs if index == UNK and token != UNKNOWN]

    def decode(self, ids: Iterable[int]) -> str:
        """With the first word's leading space."""
        return "".join(self.vocabulary.tokens[index] for index in ids)


@dataclass(frozen=True)
class TextCodec:
    """A translator has a `foreign` lexicon to read with. Other models read the language that they write."""

    target: Lexicon
    foreign: Lexicon | None = None
    speakers: tuple[str, ...] = ()  # of a model with personas, the commonest first
    addressees: bool = False  # whether it also knows who is spoken to
    name_ends: frozenset[str] | None = None  # of a model that copies: where a name in its source ends

    @property
    def source(self) -> Lexicon:
        return self.foreign or self.target

    @property
    def vocabulary(self) -> Vocabulary:
        return self.target.vocabulary

    @property
    def sizes(self) -> Sizes:
        """The classes are the speakers and anyone else. The types are the roles that a person can have."""
        if self.speakers:
            return Sizes(len(self.vocabulary), classes=len(self.speakers) + 1, types=1 + self.addressees)
        return Sizes(len(self.vocabulary), sources=len(self.foreign.vocabulary) if self.foreign else 0)

    def to_json(self) -> dict[str, Any]:
        sources = self.foreign.vocabulary.tokens if self.foreign else None
        saved: dict[str, Any] = {"tokens": self.vocabulary.tokens, "unit": self.target.unit}
        if self.target.pieces:
            saved |= {"subwords": self.target.pieces, "source_subwords": self.foreign and self.foreign.pieces}
        if self.speakers:
            saved |= {"speakers": self.speakers, "addressees": self.addressees}
        if self.name_ends is not None:
            saved["name_ends"] = sorted(self.name_ends)
        return saved | {"source_tokens": sources}

    @classmethod
    def from_json(cls, data: Any) -> "TextCodec":
        if (unit := data["unit"]) not in get_args(Unit):
            raise InputError(f"{unit!r} is not a kind of token")

        def lexicon(side: str) -> Lexicon:
            model = data[f"{side}subwords"] if unit == "subwords" else ""
            vocabulary = saved_vocabulary(data[f"{side}tokens"])
            if unit == "subwords" and not (model and all(p in vocabulary for p in subwords.pieces(model))):
                raise InputError("its subwords do not match its vocabulary")
            return Lexicon(vocabulary, unit, model)

        people = tuple(map(str, data.get("speakers", ()))), bool(data.get("addressees"))
        name_ends = frozenset(map(str, data["name_ends"])) if "name_ends" in data else None
        return cls(lexicon(""), data["source_tokens"] and lexicon("source_"), *people, name_ends)
