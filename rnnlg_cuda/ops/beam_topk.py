"""One step of beam pruning: log-softmax, bans, score addition and top-K in one pass."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from rnnlg_cuda.kernels.signatures import beam_topk as signature
from rnnlg_cuda.kernels.signatures.beam_topk import MAX_K, Inputs, Options, Outputs
from rnnlg_cuda.ops.arguments import check_rank, checked_dtypes, converted
from rnnlg_cuda.ops.fused import FusedOp


def eager(p: Inputs, options: Options) -> Outputs:
    (_, K, V), k = p.logits.shape, options.k
    totals = p.scores[:, :, None] + p.logits.log_softmax(dim=2)
    dead = ((p.scores == -math.inf) | (p.logits.amax(dim=2) == -math.inf))[:, :, None]
    totals = totals.masked_fill_(dead if p.banned is None else dead | p.banned, -math.inf).flatten(1)
    if k >= K * V:
        totals = pad(totals, (0, k + 1 - K * V), value=-math.inf)
    best, order = _stable_topk(totals, k)
    order = order.masked_fill(best == -math.inf, 0)
    return Outputs(best, order // V, order % V)


def _stable_topk(totals: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` breaks ties arbitrarily and a full sort is slow, so sort only where a tie may matter."""
    if totals.is_cpu and not torch.compiler.is_compiling():
        best, order = totals.topk(k + 1, dim=1)
        if ((best[:, :-1] > best[:, 1:]) | (best[:, :-1] == -math.inf)).all():
            return best[:, :k], order[:, :k]
    best, order = totals.sort(dim=1, descending=True, stable=True)
    return best[:, :k], order[:, :k]


op = FusedOp(signature, eager, differentiable=False)


def beam_topk(
    logits: Tensor, scores: Tensor, k: int, banned: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The k best of `scores[parent] + log_softmax(logits[parent])[token]`, for each row of a batch.

    Ties go to the lowest parent, then the lowest token. A parent whose score is -inf has no candidates.
    Where fewer than k are left, the score is -inf and parent and token are 0. NaN ranks first.

    Args:
        logits: (B,K,V), raw.
        scores: (B,K).
        k: how many to keep. Above 64, plain PyTorch does the work.
        banned: (B,K,V) booleans, applied after the softmax.

    Returns:
        scores (float32 or wider), parents and tokens, each (B,k), best first and with no gradient.
    """
    check_rank("logits", logits, "B,K,V")
    if not logits.is_floating_point():
        raise TypeError(f"logits must be a floating-point tensor, got {logits.dtype}")
    if k < 1 or logits.shape[2] < 1:
        raise ValueError(f"k and the vocabulary size must be at least 1, got {k} and {logits.shape[2]}")
    inputs, options = Inputs(logits.detach(), scores.detach(), banned), Options(k)
    if k > MAX_K:
        dtypes = checked_dtypes(
            signature, inputs, options, torch.promote_types(logits.dtype, torch.float32), False
        )
        outputs = op.twin(converted(inputs, dtypes), options)
    else:
        outputs = op(inputs, options)
    return outputs.scores, outputs.parents, outputs.tokens
