"""Beam search for one input, with slot-complete decoding."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from rnnlg_cuda.reference.beam_topk import beam_topk
from rnnlg_cuda.reference.functions import Array

Prefix = tuple[int, ...]


def slot_complete(
    prefix: Prefix, V: int, end: int, max_length: int, owed: Mapping[int, int], restricted: Collection[int]
) -> Array:
    """Which tokens may not follow: those restricted and not owed, and the end while any is owed or
    nothing has been said. When only the owed tokens and the end still fit, all others too."""
    left = {token: count - prefix.count(token) for token, count in owed.items()}
    banned = np.full(V, len(prefix) + sum(left.values()) + 1 >= max_length)
    banned[list(restricted)] = True
    banned[[token for token, count in left.items() if count]] = False
    banned[end] = any(left.values()) or not prefix
    return banned


def beam_search(
    next_logits: Callable[[Prefix], Array],
    end: int,
    beam: int,
    candidates: int,
    max_length: int,
    banned: Callable[[Prefix], Array] | None = None,
) -> list[tuple[Prefix, float]]:
    """Finished sentences, without `end`, and their log probabilities, by mean log probability a token.

    Each step keeps the `beam` likeliest continuations, and sets aside those that are `end`. The search
    stops after the step in which `candidates` have been set aside. The `max_length`-th token is `end`.
    """
    live: list[tuple[Prefix, float]] = [((), 0.0)]
    finished: list[tuple[Prefix, float]] = []
    for length in range(1, max_length + 1):
        logits = np.stack([next_logits(prefix) for prefix, _ in live])
        bans = np.stack([banned(prefix) for prefix, _ in live]) if banned else np.zeros(logits.shape, bool)
        if length == max_length:
            bans |= np.arange(logits.shape[1]) != end
        picks = beam_topk(logits[None], np.array([[score for _, score in live]]), beam, bans[None])
        parents, live = live, []
        for score, parent, token in zip(*(pick[0].tolist() for pick in picks), strict=True):
            if token == end and score > -np.inf:
                finished.append((parents[parent][0], score))
            elif score > -np.inf:
                live.append(((*parents[parent][0], token), score))
        if not live or len(finished) >= candidates:
            break
    return sorted(finished, key=lambda found: -found[1] / (len(found[0]) + 1))
