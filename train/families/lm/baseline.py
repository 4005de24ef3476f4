"""The n-gram language model: interpolated Kneser-Ney.

That is nltk's absolute discounting, over counts in which each shorter n-gram counts the distinct tokens that
precede it. nltk's own Kneser-Ney class finds those afresh at each query, which is too slow for a real corpus.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nltk.lm import AbsoluteDiscountingInterpolated, NgramCounter
from nltk.util import ngrams
from torch import Tensor

from rnnlg_cuda.core.run_format import checking
from rnnlg_cuda.core.system import Baseline
from rnnlg_cuda.decoding.problem import Uncompiled
from rnnlg_cuda.families.lm.family import FAMILY
from rnnlg_cuda.families.lm.generation import continued
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import EOS, Ids
from rnnlg_cuda.text.lexicon import TextCodec

DISCOUNT = 0.9  # chosen on the Penn Treebank's validation split
PROMPTS_AT_ONCE = 64


def _stream(sentences: Sequence[Sequence[int]], order: int) -> list[int]:
    return [*[EOS] * (order - 1), *chain.from_iterable((*sentence, EOS) for sentence in sentences)]


class NgramLm(Baseline[TextCodec, Decoding]):
    family = FAMILY

    def __init__(
        self, codec: TextCodec, order: int, sentences: Sequence[Sequence[int]], decoding: Decoding
    ) -> None:
        self.codec, self.order, self.decoding, self._sentences = codec, order, decoding, sentences
        self._counts, grams = NgramCounter(), list(ngrams(_stream(sentences, order), order))
        for _ in range(order):
            self._counts.update([grams])
            grams = [gram[1:] for gram in dict.fromkeys(grams)]
        # No token is impossible, though training never had it.
        every = range(len(codec.vocabulary))
        self._counts.update([[(token,) for token in every if not self._counts.unigrams[token]]])
        self._model = AbsoluteDiscountingInterpolated(order, DISCOUNT, counter=self._counts)
        self._unigrams = np.array([self._counts.unigrams.freq(token) for token in every])

    def nats_a_token(self, sentences: Sequence[Sequence[int]]) -> float:
        grams = list(ngrams(_stream(sentences, self.order), self.order))
        return -sum(math.log(self._model.unmasked_score(gram[-1], gram[:-1])) for gram in grams) / len(grams)

    def distribution(self, context: Ids) -> np.ndarray:
        """nltk's probabilities, for the whole vocabulary at once."""
        p = self._unigrams
        for size in range(1, len(context) + 1):
            if followers := self._counts[size + 1].get(context[-size:]):
                p = p * (DISCOUNT * len(followers) / followers.N())
                p[list(followers)] += (np.array(list(followers.values())) - DISCOUNT) / followers.N()
        return p

    def _generate(self, inputs: Sequence[str], n: int, for_scoring: bool) -> list[list[str]]:
        parts = (inputs[first : first + PROMPTS_AT_ONCE] for first in range(0, len(inputs), PROMPTS_AT_ONCE))
        shared = (lambda read: _After(self, read)), self.codec.target, self.decoding, n, False
        return [outputs for part in parts for outputs in continued(*shared, part)]

    def config(self) -> dict[str, Any]:
        """The training text is far smaller than its counts."""
        text = ",".join(" ".join(map(str, sentence)) for sentence in self._sentences)
        baseline = {"codec": self.codec.to_json(), "order": self.order, "text": text}
        return {"decoding": asdict(self.decoding), "baseline": baseline}

    @classmethod
    def from_json(cls, data: Any, decoding: Decoding, source: Path) -> "NgramLm":
        with checking(source):
            codec = TextCodec.from_json(data["codec"])
            known = {str(token): token for token in range(len(codec.vocabulary))}
            sentences = [[known[token] for token in line.split()] for line in data["text"].split(",")]
            return cls(codec, range(2, 21)[data["order"] - 2], sentences, decoding)


class _After:
    """The model as a search steps it. Its state is the last order - 1 tokens."""

    def __init__(self, model: NgramLm, read: Sequence[Ids]) -> None:
        size = model.order - 1
        self._model, self.context, self.step = model, tuple[Tensor, ...](), Uncompiled(self._step)
        self.state: tuple[Tensor, ...] = (torch.tensor([(*[EOS] * size, *ids)[-size:] for ids in read]),)

    def _step(
        self, words: Tensor, state: tuple[Tensor, ...], *context: Tensor
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        last = torch.cat([state[0][:, 1:], words[:, None]], dim=1)
        p = np.stack([self._model.distribution(tuple(row)) for row in last.tolist()])
        return torch.from_numpy(np.log(p)).float(), (last,)
