"""Describes a call of output_loss.cpp."""

from rnnlg_cuda.kernels.cpu.launcher import padded, records
from rnnlg_cuda.kernels.signatures.output_loss import Inputs, Options


def integers(inputs: Inputs, options: Options) -> tuple[int, ...]:
    return *inputs.hidden.shape, inputs.weight.shape[0]


def workspace_size(inputs: Inputs, options: Options) -> int:
    N = inputs.hidden.shape[0]
    return padded(N) + records(N, inputs.weight.shape[0])
