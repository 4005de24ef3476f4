"""The RNNLG benchmark's corpus and sentence BLEU.

Its tie-breaking and smoothing differ from nltk's and sacrebleu's, so neither gives the published figures.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

Tokens = Sequence[Hashable]

ORDER = 4
_EPSILON = 1e-7
_SMOOTHING = 5


def _ngrams(tokens: Tokens) -> list[Iterator[tuple[Hashable, ...]]]:
    shifted = [tokens[start:] for start in range(ORDER)]
    return [zip(*shifted[:n], strict=False) for n in range(1, ORDER + 1)]


class References:
    """The references for one input, words or ids, prepared once for any number of hypotheses."""

    def __init__(self, references: Iterable[Tokens]) -> None:
        distinct = dict.fromkeys(map(tuple, references))
        self._lengths = list(dict.fromkeys(map(len, distinct)))
        self._present: set[tuple[Hashable, ...]] = set()
        # Few n-grams occur twice in a sentence, so only those are counted, and sets do the rest.
        self._repeats: dict[tuple[Hashable, ...], int] = {}
        for reference in distinct:
            self._present.update(chain(*_ngrams(reference)))
            for ngram, count in _repeated(reference):
                self._repeats[ngram] = max(count, self._repeats.get(ngram, 1))

    def statistics(self, hypothesis: Tokens) -> list[int]:
        """Clipped matches for n = 1..4, n-gram counts for n = 1..4, and the closest reference length."""
        matches = [len(self._present.intersection(ngrams)) for ngrams in _ngrams(hypothesis)]
        for ngram, count in _repeated(hypothesis) if self._repeats else ():
            matches[len(ngram) - 1] += min(count, self._repeats.get(ngram, 1)) - 1
        length = len(hypothesis)
        closest = min(self._lengths, key=lambda other: abs(other - length))
        return [*matches, *(max(0, length - n) for n in range(ORDER)), closest]


def _repeated(tokens: Tokens) -> Iterator[tuple[tuple[Hashable, ...], int]]:
    for ngrams in map(list, _ngrams(tokens)):
        if len(set(ngrams)) == len(ngrams):
            return
        yield from ((ngram, count) for ngram, count in Counter(ngrams).items() if count > 1)


def corpus_bleu(statistics: Iterable[Sequence[int]]) -> float:
    """BLEU from every hypothesis's `References.statistics`."""
    totals = [sum(column) for column in zip(*statistics, strict=True)]
    if not totals or not totals[ORDER]:
        return 0.0
    length, closest = totals[ORDER], totals[-1]
    precisions = [totals[n] / (totals[ORDER + n] + _EPSILON) + _EPSILON for n in range(ORDER)]
    return math.exp(min(0, 1 - closest / length)) * math.prod(precisions) ** (1 / ORDER)


def sentence_bleu(hypothesis: Tokens, references: References | Iterable[Tokens]) -> float:
    """Smoothed BLEU of one sentence. Its brevity penalty also falls on sentences that are too long."""
    prepared = references if isinstance(references, References) else References(references)
    *counts, closest = prepared.statistics(hypothesis)
    precisions = [counts[n] / (counts[ORDER + n] + _EPSILON) + _EPSILON for n in range(2)]
    for n in range(2, ORDER):
        prior = precisions[-1] ** 2 / precisions[-2]
        precisions.append((counts[n] + _SMOOTHING * prior) / (counts[ORDER + n] + _SMOOTHING) + _EPSILON)
    penalty = math.exp(-abs(1 - closest / (len(hypothesis) + _EPSILON)))
    return penalty * math.prod(precisions) ** (1 / ORDER)
