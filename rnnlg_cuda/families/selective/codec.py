"""Records and texts as ids. A text's ids from V on are pointers: V + n says the records' n-th value."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rnnlg_cuda.families.selective.records import Field, Record, Records, amount, pieces
from rnnlg_cuda.text import UNK, Ids, Sizes, Vocabulary
from rnnlg_cuda.text.articles import repeats_stop
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS, UNKNOWN, commonest, saved_vocabulary, tokenise

GLUE = "<glue>"  # takes away the space before the next value, as in "$5"
BANDS = 16  # the network reads a number as one of this many equally common ranges of its field

Cell = tuple[int, int, int]  # a field's name, its value or 0, and 1 + its pointer or 0
Table = tuple[tuple[Cell, ...], ...]  # for each record, its type and then its fields


def _key(record: Record, one: Field) -> str:
    return f"{record.type}.{one.name}"


def _tokens(text: str, values: Sequence[str]) -> Iterator[str | int]:
    spaced = True
    for piece in pieces(" " + text, values):
        if isinstance(piece, str):
            words = tokenise(piece, "words")
            yield from words if piece.startswith(" ") else [word.lstrip() for word in words[:1]] + words[1:]
            spaced = piece.endswith(" ")
        else:
            yield from [GLUE] * (not spaced)
            yield UNKNOWN if piece is None else piece


@dataclass(frozen=True)
class RecordCodec:
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    names: Vocabulary = field(default_factory=Vocabulary)  # each type, and each type's fields
    values: Vocabulary = field(default_factory=Vocabulary)
    bounds: dict[str, list[float]] = field(default_factory=dict)  # between the ranges of a field's numbers

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.vocabulary), slots=len(self.names), features=len(self.values))

    def grown(self, examples: Sequence[tuple[Records, str]], min_count: int) -> "RecordCodec":
        """A word that is copied from the records more often than not is a name, and can only be copied."""
        records = [record for given, _ in examples for record in given]
        fields = [(record, one) for record in records for one in record.fields]
        amounts = defaultdict(list)
        for record, one in fields:
            if (found := amount(one.value)) is not None:
                amounts[_key(record, one)].append(found)
        cuts = np.arange(1, BANDS) / BANDS
        bounds = {key: np.unique(np.quantile(found, cuts)).tolist() for key, found in amounts.items()}
        names = self.names.extended([*(record.type for record in records), *(_key(*pair) for pair in fields)])
        reading = RecordCodec(names=names, bounds=bounds | self.bounds)

        words, copied = Counter[str](), Counter[str]()
        for given, text in examples:
            values = reading.sayable(given)
            for token in _tokens(text, values):
                if isinstance(token, str):
                    words[token] += 1
                else:
                    copied[values[token].lower()] += 1
        own = (word for word in commonest(words, min_count) if words[word] >= copied[word.strip().lower()])
        common = commonest(Counter(reading._feature(*pair) for pair in fields), min_count)
        return RecordCodec(self.vocabulary.extended(own), names, self.values.extended(common), reading.bounds)

    def _feature(self, record: Record, one: Field) -> str:
        if (key := _key(record, one)) in self.bounds and (found := amount(one.value)) is not None:
            return f"{key}#{bisect_right(self.bounds[key], found)}"
        return f"{one.name}={one.value}"

    def _known(self, record: Record) -> list[Field]:
        return [one for one in record.fields if _key(record, one) in self.names]

    def unknown(self, records: Records) -> list[str]:
        keys = ([_key(r, one) for one in r.fields] if r.type in self.names else [r.type] for r in records)
        return [key for own in keys for key in own if key not in self.names]

    def sayable(self, records: Records) -> list[str]:
        """The distinct values, in the order of their pointers."""
        return list(dict.fromkeys(one.value for r in records for one in self._known(r) if one.sayable))

    def table(self, records: Records) -> Table:
        pointers = {value: number for number, value in enumerate(self.sayable(records), 1)}

        def cell(record: Record, one: Field) -> Cell:
            name, value = self.names.lookup(_key(record, one)), self.values.lookup(self._feature(record, one))
            return name, value, pointers[one.value] if one.sayable else 0

        return tuple(
            ((self.names.lookup(r.type), UNK, 0), *(cell(r, f) for f in self._known(r))) for r in records
        )

    def encode(self, records: Records, text: str) -> Ids:
        V, tokens = len(self.vocabulary), _tokens(text, self.sayable(records))
        ids = tuple(self.vocabulary.lookup(one) if isinstance(one, str) else V + one for one in tokens)
        return ids[:MAX_INPUT_TOKENS]

    def words(self, records: Records, ids: Iterable[int]) -> list[str]:
        known = [*self.vocabulary.tokens, *(" " + value for value in self.sayable(records))]
        return [known[index] for index in ids]

    def decode(self, records: Records, ids: Iterable[int]) -> str:
        ids, text, value = tuple(ids), "", ""
        for index, word in zip(ids, self.words(records, ids), strict=True):
            text += "" if repeats_stop(word, value) else word
            value = word if index >= len(self.vocabulary) else ""
        return text.replace(GLUE + " ", "").replace(GLUE, "").strip()

    def to_json(self) -> dict[str, Any]:
        tables = {"tokens": self.vocabulary.tokens, "names": self.names.tokens, "values": self.values.tokens}
        return tables | {"bounds": self.bounds}

    @classmethod
    def from_json(cls, data: Any) -> "RecordCodec":
        vocabulary, names, values = (saved_vocabulary(data[key]) for key in ("tokens", "names", "values"))
        return cls(vocabulary, names, values, {k: list(map(float, v)) for k, v in data["bounds"].items()})
