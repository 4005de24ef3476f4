"""Additive attention of Q queries over S sources."""

from typing import NamedTuple

from torch import Tensor

from rnnlg_cuda.kernels.signatures import Shape

OPERANDS = ("query", "keys", "values")


class Inputs(NamedTuple):
    query: Tensor
    keys: Tensor
    v: Tensor
    values: Tensor
    lengths: Tensor | None = None


class Options(NamedTuple):
    pass


class Outputs(NamedTuple):
    context: Tensor  # (B,Q,E) in the query's dtype
    weights: Tensor  # (B,Q,S), zero past a row's length


def shapes(inputs: Inputs, options: Options) -> tuple[Shape, ...]:
    B, Q, A = inputs.query.shape
    _, S, E = inputs.values.shape
    return (B, Q, A), (B, S, A), (A,), (B, S, E), (B,)


def empty_outputs(inputs: Inputs, options: Options) -> Outputs:
    (B, Q, _), (_, S, E) = inputs.query.shape, inputs.values.shape
    return Outputs(inputs.query.new_empty((B, Q, E)), inputs.v.new_empty((B, Q, S)))
