"""One step of beam pruning: the k best of score[parent] + log softmax(logits[parent])[token]."""

import numpy as np

from rnnlg_cuda.reference.functions import Array, log_softmax


def beam_topk(
    logits: Array, scores: Array, k: int, banned: Array | None = None
) -> tuple[Array, Array, Array]:
    """logits, banned (B,K,V) and scores (B,K) → scores, parents and tokens, each (B,k), best first.

    Bans apply after the softmax. Ties go to the lowest parent, then the lowest token. A parent whose
    score is -inf has no candidates, whatever its logits hold, nor has one whose logits are all -inf.
    Places left over get the score -inf, parent 0 and token 0. NaN ranks above every number, so that
    it shows.
    """
    B, K, V = logits.shape
    with np.errstate(invalid="ignore"):
        totals = scores[:, :, None] + log_softmax(logits)
    totals[(scores == -np.inf) | (logits == -np.inf).all(axis=2)] = -np.inf
    if banned is not None:
        totals[banned] = -np.inf
    totals = np.pad(totals.reshape(B, K * V), ((0, 0), (0, k)), constant_values=-np.inf)
    order = np.argsort(np.where(np.isnan(totals), -np.inf, -totals), axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(totals, order, axis=1)
    parents, tokens = np.divmod(np.where(best == -np.inf, 0, order), V)
    return best, parents, tokens
