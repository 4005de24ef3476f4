"""Describes a call of gate_cost.cpp."""

from rnnlg_cuda.kernels.signatures.gate_cost import Inputs, Options


def integers(inputs: Inputs, options: Options) -> tuple[int, ...]:
    return inputs.acts.shape


def workspace_size(inputs: Inputs, options: Options) -> int:
    return inputs.acts.shape[0] * inputs.acts.shape[1]
