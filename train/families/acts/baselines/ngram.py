"""Class-based n-gram generation (Oh and Rudnicky 2000): an unsmoothed model for each class of acts."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any, Self

from rnnlg_cuda.families.acts.baselines.memory import Groups, Key, MemoryBaseline, Sentence, file_sentences
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.text import EOS
from train.families.acts.corpus import Corpus
from train.families.acts.options import NgramOptions

_LENGTH_PENALTY = 0.1
_EXPANSIONS_PER_CANDIDATE = 100


class Ngram(MemoryBaseline):
    def __init__(self, codec: Codec, groups: Groups, options: NgramOptions) -> None:
        super().__init__(codec, groups)
        self.options = options

    @classmethod
    def fit(cls, corpus: Corpus, options: NgramOptions, seed: int) -> Self:
        """The search is deterministic, so `seed` has no effect."""
        examples = corpus.train + corpus.valid if options.use_valid else corpus.train
        codec = Codec.fit(examples, corpus.style, min_count=1)
        groups = file_sentences(codec, examples, lambda meaning: _act_class(meaning, options))
        return cls(codec, groups, options)

    def _candidates(self, meanings: Sequence[Meaning], n: int) -> list[list[Sentence]]:
        @cache
        def search(key: Key) -> list[tuple[float, Sentence]]:
            return _search(self.groups[key], self.options)

        @cache
        def reranked(meaning: Meaning) -> list[Sentence]:
            own = _act_class(meaning, self.options)
            scored = [
                (penalty + self.codec.slot_errors(meaning, sentence).categorical, sentence)
                for penalty, sentence in search(own if own in self.groups else self.nearest(meaning))
            ]
            return [sentence for _, sentence in sorted(scored)[:n]]

        return list(map(reranked, meanings))

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "options": asdict(self.options)}

    @classmethod
    def _restore(cls, data: Any) -> Self:
        return cls(*cls._restore_memory(data), NgramOptions(**data["options"]))


def _act_class(meaning: Meaning, options: NgramOptions) -> Key:
    return meaning.type, *meaning.features[: options.rho]


def _search(sentences: Sequence[Sentence], options: NgramOptions) -> list[tuple[float, Sentence]]:
    """Best-first search for (penalty, sentence): mean -log10 probability, plus a charge for odd lengths.

    Only seen words are ever chosen, so every context is a seen one, and the model never has to back off.
    """
    width = options.order - 1
    counts: dict[Sentence, Counter[int]] = defaultdict(Counter)
    for sentence in sentences:
        padded = (EOS,) * width + sentence + (EOS,)
        for end in range(width, len(padded)):
            counts[padded[end - width : end]][padded[end]] += 1
    successors = {
        context: [
            (word, -math.log10(count / words.total())) for word, count in words.most_common(options.beam)
        ]
        for context, words in counts.items()
    }
    shortest, longest = min(map(len, sentences)), max(map(len, sentences))

    queue: list[tuple[float, float, Sentence, bool]] = [(0.0, 0.0, (EOS,) * width, False)]
    finished: list[tuple[float, Sentence]] = []
    for _ in range(_EXPANSIONS_PER_CANDIDATE * options.candidates):
        if not queue or len(finished) == options.candidates:
            break
        penalty, cost, prefix, ended = heapq.heappop(queue)
        if ended:
            finished.append((penalty, prefix[width:-1]))
            continue
        for word, surprise in successors[prefix[-width:]]:
            steps = len(prefix) - width + 1
            length = steps - (word == EOS)
            outside = max(0, length - longest, shortest - length if word == EOS else 0)
            penalty = (cost + surprise) / steps + _LENGTH_PENALTY * outside
            heapq.heappush(queue, (penalty, cost + surprise, (*prefix, word), word == EOS))
    return finished or [(0.0, sentences[0])]
