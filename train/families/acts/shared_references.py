"""BLEU's counts against the sentences that many acts of the benchmark share, in time linear in their number.

The protocol fills every shared sentence with each act's values, which is quadratic. Here the sentences are
indexed once, with a mark for each value, and a hypothesis's n-gram is looked up under every run of words and
marks that the act's values could turn into it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from rnnlg_cuda.families.acts.text import protocol
from rnnlg_cuda.families.acts.text.notation import SPECIAL_VALUES, Act
from rnnlg_cuda.families.acts.text.ontology import slot_token
from train.scoring.bleu import ORDER, References

Words = tuple[str, ...]

FEW = 40  # up to so many sentences, filling them all is quicker
MARK = "\0"  # no file's text holds it


class _Index:
    def __init__(self, sentences: Sequence[list[str]]) -> None:
        self.counts: dict[Words, Counter[int]] = defaultdict(Counter)  # of a run, in each sentence
        for number, words in enumerate(sentences):
            for size in range(1, ORDER + 1):
                for start in range(len(words) - size + 1):
                    self.counts[tuple(words[start : start + size])][number] += 1
        marks = (tuple(sorted(word for word in words if word[0] == MARK)) for words in sentences)
        self.shapes = list(dict.fromkeys(zip(map(len, sentences), marks, strict=True)))
        self.most = cache(self._most)

    def _most(self, runs: tuple[Words, ...]) -> int:
        """The most occurrences that these runs have, together, in any one sentence."""
        return max(sum((self.counts[run] for run in runs), Counter()).values(), default=0)


class _Filled:
    """As `References`, for one act's values."""

    def __init__(self, index: _Index, values: dict[str, Words]) -> None:
        self.index, self.values = index, values
        self.lengths = [size + sum(len(values[mark]) - 1 for mark in marks) for size, marks in index.shapes]
        self.runs = cache(lambda ngram: tuple(self._runs((), ngram)))

    def _runs(self, run: Words, rest: Words) -> Iterator[Words]:
        """A run comes once for each way in which it yields the n-gram, which may start inside a value."""
        if run and run not in self.index.counts:
            return
        if not rest:
            yield run
            return
        if rest[0] not in self.values:
            yield from self._runs((*run, rest[0]), rest[1:])
        for mark, words in self.values.items():
            for start in range(1 if run else len(words)):
                if (
                    words[start] == rest[0]
                    and (part := words[start : start + len(rest)]) == rest[: len(part)]
                ):
                    yield from self._runs((*run, mark), rest[len(part) :])

    def statistics(self, hypothesis: Sequence[str]) -> list[int]:
        length, matches = len(hypothesis), [0] * ORDER
        for n in range(ORDER):
            for ngram, count in Counter(tuple(hypothesis[i : i + n + 1]) for i in range(length - n)).items():
                if runs := self.runs(ngram):
                    matches[n] += 1 if count == 1 else min(count, self.index.most(runs))
        closest = min(self.lengths, key=lambda other: abs(other - length))
        return [*matches, *(max(0, length - n) for n in range(ORDER)), closest]


class SharedReferences:
    def __init__(self, sentences: Sequence[str]) -> None:
        self._sentences = list(dict.fromkeys(sentences))
        self._index = cache(lambda marked: _Index(self._filled(marked)))
        self._markable = not any(MARK in sentence for sentence in self._sentences)

    def _filled(self, act: Act) -> list[list[str]]:
        return [protocol.relexicalise(sentence, act).split() for sentence in self._sentences]

    def of(self, act: Act) -> References | _Filled:
        """The sentences, with this act's values."""
        values, items = dict[str, Words](), []
        for item in sorted(act.items, key=lambda item: slot_token(item.slot)):
            if (value := protocol.bare_value(item.value)) not in SPECIAL_VALUES:
                values[mark := f"{MARK}{len(values)}"] = tuple(value.split())
                item = item._replace(value=mark)
            items.append(item)
        # The protocol would fill a value that itself looks like a slot token once more.
        usual = all(words and "SLOT_" not in " ".join(words) for words in values.values())
        if len(self._sentences) <= FEW or not (usual and self._markable):
            return References(self._filled(act))
        return _Filled(self._index(replace(act, items=tuple(items), source="")), values)
