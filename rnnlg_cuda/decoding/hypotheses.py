"""Reads finished sentences out of a search's record of parents and tokens."""

from itertools import islice
from typing import NamedTuple

import numpy as np


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...]
    """Without the start and end tokens."""
    log_probability: float
    """In nats, the end token included."""
    score: float
    """The log probability over (the number of tokens, the end included) ** length_penalty."""


def backtrack(
    scores: np.ndarray, parents: np.ndarray, tokens: np.ndarray, end: int, length_penalty: float
) -> list[list[Hypothesis]]:
    """Each input's distinct finished hypotheses, best first, from three (T,B,K) arrays."""
    steps, inputs, places = np.nonzero(((tokens == end) & (scores > -np.inf)) | np.isnan(scores))
    totals = scores[steps, inputs, places]
    # `steps` ascends, so the sentences that reach back to step t are those from some index on.
    words = np.empty((len(steps), len(scores)), np.int64)
    for t in reversed(range(len(scores))):
        first = np.searchsorted(steps, t)
        words[first:, t] = tokens[t, inputs[first:], places[first:]]
        places[first:] = parents[t, inputs[first:], places[first:]]
    return ranked(scores.shape[1], inputs, words, steps, totals, length_penalty)


def ranked(
    B: int,
    inputs: np.ndarray,
    words: np.ndarray,
    lengths: np.ndarray,
    totals: np.ndarray,
    length_penalty: float,
) -> list[list[Hypothesis]]:
    """Groups sentences, given as one row each of the four arrays, by their input."""
    if np.isnan(totals).any():
        raise FloatingPointError("the model gave NaN while decoding")
    ranks = totals / (lengths + 1.0) ** length_penalty
    found: list[dict[tuple[int, ...], Hypothesis]] = [{} for _ in range(B)]
    order = np.argsort(-ranks, kind="stable")
    inputs, words, lengths, totals, ranks = (
        array[order] for array in (inputs, words, lengths, totals, ranks)
    )
    flat = iter(words[np.arange(words.shape[1]) < lengths[:, None]].tolist())
    for index, length, total, rank in zip(
        *(a.tolist() for a in (inputs, lengths, totals, ranks)), strict=True
    ):
        sentence = tuple(islice(flat, length))
        found[index].setdefault(sentence, Hypothesis(sentence, total, rank))
    return [list(distinct.values()) for distinct in found]
