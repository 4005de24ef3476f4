"""Additive attention (Bahdanau et al. 2015)."""

import torch
from torch import Tensor

from rnnlg_cuda.kernels.signatures import additive_attention as signature
from rnnlg_cuda.kernels.signatures.additive_attention import Inputs, Options, Outputs
from rnnlg_cuda.ops.arguments import check_rank
from rnnlg_cuda.ops.fused import FusedOp
from rnnlg_cuda.ops.lengths import Lengths, as_lengths, check_lengths, within


def clear_padding(
    keys: Tensor, values: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Keys and values with zeros past each row's length, and which sources are real, (B,1,S)."""
    if lengths is None:
        return keys, values, None
    real = within(lengths, keys.shape[1])
    return torch.where(real[:, :, None], keys, 0), torch.where(real[:, :, None], values, 0), real[:, None]


def attend(query: Tensor, keys: Tensor, v: Tensor, values: Tensor, real: Tensor | None) -> Outputs:
    scores = (query[:, :, None] + keys[:, None]).tanh() @ v
    if real is None:
        weights = scores.softmax(dim=2)
    else:  # a finite floor keeps a row with no sources free of NaN
        weights = torch.where(real, scores, torch.finfo(scores.dtype).min).softmax(dim=2) * real
    return Outputs(weights @ values, weights)


def eager(p: Inputs, options: Options) -> Outputs:
    keys, values, real = clear_padding(p.keys, p.values, p.lengths)
    return attend(p.query, keys, p.v, values, real)


def check_values(p: Inputs) -> None:
    check_lengths(p.lengths, p.keys.shape[1])


op = FusedOp(signature, eager, check_values, results=("context",), states=("weights",))


def additive_attention(
    query: Tensor, keys: Tensor, v: Tensor, values: Tensor, lengths: Lengths = None
) -> tuple[Tensor, Tensor]:
    """weights = softmax_j(vᵀ tanh(query + key_j)) and context = Σ_j weight_j value_j.

    The (B,Q,S,A) tensor of tanh values is never stored. Gradients flow through both results.

    Args:
        query: (B,Q,A), already projected.
        keys: (B,S,A), already projected.
        v: (A).
        values: (B,S,E).
        lengths: (B), each row's number of sources. A row with none gives zeros.

    Returns:
        context (B,Q,E) and weights (B,Q,S).
    """
    check_rank("query", query, "B,Q,A")
    check_rank("values", values, "B,S,E")
    outputs = op(
        Inputs(query, keys, v, values, as_lengths(lengths, values.shape[1], query.device)), Options()
    )
    return outputs.context, outputs.weights
