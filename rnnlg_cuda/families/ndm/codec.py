"""What a task-oriented system knows: its slots, its database, and how text maps to their tokens."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rnnlg_cuda.families.ndm.database import Database, Row, members
from rnnlg_cuda.families.ndm.mentions import Phrases, Piece
from rnnlg_cuda.text.articles import before_value, repeats_stop
from rnnlg_cuda.text.lexicon import commonest, saved_vocabulary, splitter_of, tokenise
from rnnlg_cuda.text.vocabulary import RESERVED, Ids, Sizes, Vocabulary

NAME, COUNT = "name", "#"
ANOTHER = "another?"  # requested like a slot, by a user who wants a different entity
NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
ORDINARY = 20  # a word of a name or address is an ordinary word too if it occurs this often elsewhere


def value_token(slot: str) -> str:
    return f" [{slot}]"


def token_of(piece: Piece) -> str:
    """With both values and slot names replaced."""
    return value_token(piece.slot) if piece.value else f" <{piece.slot}>" if piece.slot else piece.text


@dataclass(frozen=True)
class Domain:
    informable: dict[str, list[str]]  # the slots that a user searches by, and their values
    requestable: list[str]
    synonyms: dict[str, list[str]]  # for slot names and values
    rows: list[Row]
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    unsayable: list[str] = field(default_factory=list)  # pieces of names, addresses and numbers

    @property
    def details(self) -> list[str]:
        """The slots whose values belong to one entity."""
        return [slot for slot in dict.fromkeys([NAME, *self.requestable]) if slot not in self.informable]

    @property
    def requests(self) -> list[str]:
        return [*self.requestable, ANOTHER]

    @property
    def sizes(self) -> Sizes:
        n, r = len(self.informable), len(self.requests)
        return Sizes(len(self.vocabulary), slots=n + r, classes=3 * n + 2 * (r + 1))

    @cached_property
    def database(self) -> Database:
        return Database(self.rows, list(self.informable))

    @cached_property
    def value_tokens(self) -> dict[int, str]:
        """The slot of each token that stands for a value."""
        slots = [*self.informable, *self.details, COUNT]
        return {self.vocabulary.lookup(value_token(slot)): slot for slot in slots}

    def pieces(self, text: str) -> list[Piece]:
        return self._phrases.pieces(text)

    def named(self, text: str) -> list[str]:
        return [piece.value for piece in self.pieces(text) if piece.slot == NAME and piece.value]

    def read(self, pieces: Sequence[Piece]) -> Ids:
        return tuple(self.vocabulary.lookup(token_of(piece)) for piece in pieces)

    def reply_tokens(self, text: str, count: int) -> list[str]:
        """Slot names stay as they were worded, since these tokens are to be said."""
        counts = {str(count), *NUMBERS[count : count + 1]} if count > 1 else set()
        tokens: list[str] = []
        for piece in self.pieces(text):
            if piece.value or piece.text.strip() in counts:
                tokens.append(value_token(piece.slot or COUNT))
            else:
                tokens += tokenise(piece.text, "words") if piece.slot else [piece.text]
        return tokens

    def realise(self, ids: Ids, values: Mapping[str, str]) -> str:
        """Capitalised text, with values as the database has them."""
        text, opening, value = "", True, ""
        for index in ids:
            token = self.vocabulary.tokens[index]
            if repeats_stop(token, value):
                opening, value = True, ""
                continue
            value = ""
            if index in self.value_tokens:
                value = values[self.value_tokens[index]]
                start, _, last = text.rpartition(" ")
                text, token = f"{start} {before_value(last, value)}".rstrip(), " " + value
            elif opening or re.fullmatch(r" i('\w+)?", token):
                token = " " + token.strip().capitalize()
            text, opening = text + token, token.strip() in (".", "?", "!")
        return text.strip()

    def fitted(self, heard: Sequence[str], said: Sequence[str], min_count: int) -> "Domain":
        """With the vocabulary of these users' and system's turns."""
        pieces = [piece for text in (*heard, *said) for piece in self.pieces(text)]
        counts = Counter(map(token_of, pieces))
        counts.update(
            t for piece in pieces if piece.slot and not piece.value for t in tokenise(piece.text, "words")
        )
        slots = [*self.informable, *self.details, COUNT]
        vocabulary = Vocabulary().extended([*map(value_token, slots), *commonest(counts, min_count)])

        def words(text: str) -> list[str]:
            return re.findall(r"\w+", text.lower())

        inside = Counter(w for p in pieces if p.value and p.slot in self.details for w in words(p.text))
        outside = Counter(w for p in pieces if not p.value for w in words(p.text))
        listed = {w for row in self.rows for slot in self.details for w in words(row.get(slot, ""))}
        own = {word for word in listed if outside[word] < max(ORDINARY, inside[word])}
        others = vocabulary.tokens[len(RESERVED) + len(slots) :]
        unsayable = [token for token in others if token.strip() in own or re.search(r"\d|<", token)]
        return replace(self, vocabulary=vocabulary, unsayable=unsayable)

    @cached_property
    def _phrases(self) -> Phrases:
        return Phrases(self._entries(), splitter_of(self.vocabulary))

    def _entries(self) -> Iterator[Piece]:
        for slot, values in self.informable.items():
            for value in dict.fromkeys(
                [*values, *(one for row in self.rows for one in members(row.get(slot, "")))]
            ):
                yield from (Piece(text, slot, value) for text in (value, *self.synonyms.get(value, ())))
        for slot in (*self.informable, *self.details):
            yield from (Piece(text, slot) for text in (slot, *self.synonyms.get(slot, ())))
        cells = [(slot, row[slot]) for slot in self.details for row in self.rows if slot in row]
        yield from (Piece(value, slot, value) for slot, value in cells)
        for slot, value in cells:  # people leave out an article, and the end of a long name or address
            words = re.sub(r"(?i)^the ", "", value).split()
            for size in range(min(len(words), 2 if slot == NAME else 3), len(words) + 1):
                yield Piece(" ".join(words[:size]), slot, value)
                if slot == NAME:
                    yield Piece(" ".join(["the", *words[:size]]), slot, value)

    def to_json(self) -> dict[str, Any]:
        kept = ("informable", "requestable", "synonyms", "rows", "unsayable")
        return {name: getattr(self, name) for name in kept} | {"tokens": self.vocabulary.tokens}

    @classmethod
    def from_json(cls, data: Any) -> "Domain":
        rows = [{slot: value.strip() for slot, value in row.items()} for row in data["rows"]]
        known = (
            dict(sorted(data["informable"].items())),
            list(data["requestable"]),
            dict(data["synonyms"]),
            rows,
        )
        return cls(*known, saved_vocabulary(data["tokens"]), list(data["unsayable"]))
