"""One step of beam pruning. It has no gradient, so a back end holds `forward` alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.signatures import Shape

MAX_K = 64  # the most survivors that the kernels select; any number of parents is fine
OPERANDS = ("logits",)


class Inputs(NamedTuple):
    logits: Tensor
    scores: Tensor
    banned: Tensor | None = None  # bool


class Options(NamedTuple):
    k: int


class Outputs(NamedTuple):
    scores: Tensor  # (B,k)
    parents: Tensor  # (B,k) int64
    tokens: Tensor  # (B,k) int64


def shapes(inputs: Inputs, options: Options) -> tuple[Shape, ...]:
    B, K, V = inputs.logits.shape
    return (B, K, V), (B, K), (B, K, V)


def empty_outputs(inputs: Inputs, options: Options) -> Outputs:
    scores = inputs.scores.new_empty((inputs.scores.shape[0], options.k))
    parents = torch.empty_like(scores, dtype=torch.int64)
    return Outputs(scores, parents, torch.empty_like(parents))
