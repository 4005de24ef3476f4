"""The output layer and its cross-entropy, for each token.

A negative target marks padding: its loss is zero and its row of `hidden` is never used. Targets on
the host are checked against V there; one on a device that is too large gives a loss of NaN.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.signatures import Shape

OPERANDS = ("hidden", "weight")


class Inputs(NamedTuple):
    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    targets: Tensor


class Options(NamedTuple):
    pass


class Outputs(NamedTuple):
    losses: Tensor  # (N)


def shapes(inputs: Inputs, options: Options) -> tuple[Shape, ...]:
    (N, H), V = inputs.hidden.shape, inputs.weight.shape[0]
    return (N, H), (V, H), (V,), (N,)


def empty_outputs(inputs: Inputs, options: Options) -> Outputs:
    return Outputs(inputs.hidden.new_empty(inputs.hidden.shape[0], dtype=torch.float32))
