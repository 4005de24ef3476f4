"""Reads finished sentences out of a search's record of parents and tokens."""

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
    if np.isnan(scores).any():
        raise FloatingPointError("the model gave NaN while decoding")
    steps, inputs, places = np.nonzero((tokens == end) & (scores > -np.inf))
    totals = scores[steps, inputs, places].astype(float)
    ranks = totals / (steps + 1.0) ** length_penalty

    # `steps` ascends, so the sentences that reach back to step t are those from some index on.
    words = np.empty((len(steps), len(scores)), np.int64)
    for t in reversed(range(len(scores))):
        first = np.searchsorted(steps, t)
        words[first:, t] = tokens[t, inputs[first:], places[first:]]
        places[first:] = parents[t, inputs[first:], places[first:]]

    found: list[dict[tuple[int, ...], Hypothesis]] = [{} for _ in range(scores.shape[1])]
    order = np.argsort(-ranks, kind="stable")
    columns = (array[order].tolist() for array in (inputs, words, steps, totals, ranks))
    for index, row, length, total, rank in zip(*columns, strict=True):
        sentence = tuple(row[:length])
        found[index].setdefault(sentence, Hypothesis(sentence, total, rank))
    return [list(distinct.values()) for distinct in found]
