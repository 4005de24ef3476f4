"""A split as ids."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rnnlg_cuda.models.network import Network
from rnnlg_cuda.models.sentences import Sentences

UNCONDITIONED = 10  # one training sentence in so many is also learnt without its context or keyword


class Encoded(NamedTuple):
    conditions: Sequence[Any]
    sentences: Sequence[Sequence[int]]


def as_perplexity(nats: float) -> float:
    return math.exp(min(700, nats))


def perplexity(network: Network, split: Encoded, ends: bool = True) -> float:
    """For each token. With `ends`, the end of a sentence counts as one."""
    sentences = Sentences(network, *split)
    return as_perplexity(sentences.nll(network).sum() / (sentences.host_lengths - (not ends)).sum())
