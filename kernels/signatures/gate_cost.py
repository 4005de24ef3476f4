"""The SC-LSTM's cost on its reading gates, for each row."""

from typing import NamedTuple

from torch import Tensor

from rnnlg_cuda.kernels.signatures import Shape

ETA, XI, KNEE = 1e-4, 100.0, 4.0
OPERANDS: tuple[str, ...] = ()


class Inputs(NamedTuple):
    acts: Tensor
    d0: Tensor
    lengths: Tensor | None = None


class Options(NamedTuple):
    pass


class Outputs(NamedTuple):
    cost: Tensor  # (B)


def shapes(inputs: Inputs, options: Options) -> tuple[Shape, ...]:
    T, B, D = inputs.acts.shape
    return (T, B, D), (B, D), (B,)


def empty_outputs(inputs: Inputs, options: Options) -> Outputs:
    return Outputs(inputs.d0.new_empty(inputs.d0.shape[0]))
