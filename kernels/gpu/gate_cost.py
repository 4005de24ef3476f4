"""The SC-LSTM's cost on its reading gates, in CUDA C++."""

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import gate_cost as kernels
from rnnlg_cuda.kernels.signatures.gate_cost import Inputs, Options, Outputs, empty_outputs


def workspace_size(inputs: Inputs, options: Options) -> int:
    T, B, _ = inputs.acts.shape
    return T * B


def forward(inputs: Inputs, options: Options, workspace: Tensor | None) -> Outputs:
    outputs = empty_outputs(inputs, options)
    kernels.forward(inputs, workspace, outputs.cost)
    return outputs


def backward(inputs: Inputs, options: Options, workspace: Tensor, grads: Outputs, needs: Inputs) -> Inputs:
    dcost = inputs.d0.new_zeros(len(inputs.d0)) if grads.cost is None else grads.cost
    dacts = torch.empty_like(inputs.acts) if needs.acts else None
    dd0 = torch.empty_like(inputs.d0) if needs.d0 else None
    kernels.backward(inputs, workspace, dcost, dacts, dd0)
    return Inputs._make((dacts, dd0, None))
