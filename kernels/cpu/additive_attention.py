"""Describes a call of additive_attention.cpp."""

from rnnlg_cuda.kernels.signatures.additive_attention import Inputs, Options


def integers(inputs: Inputs, options: Options) -> tuple[int, ...]:
    return *inputs.query.shape[:2], *inputs.keys.shape[1:], inputs.values.shape[2]


def workspace_size(inputs: Inputs, options: Options) -> int:
    return inputs.query.shape[0] * inputs.query.shape[1] * inputs.keys.shape[1]
