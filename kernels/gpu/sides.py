"""The arrays of a dialogue act, which feeds the SC-LSTM's cell beside its input."""

from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu.workspace import Section
from rnnlg_cuda.kernels.signatures import sclstm


class ActTape(NamedTuple):
    history: Tensor  # (T+1,B,D), d_0 to d_T
    gates: Tensor  # (T,B,D), r_t
    fed: Tensor  # (T,B,H), tanh(W_dc d_t + act_bias)


class Act(NamedTuple):
    inputs: sclstm.Inputs
    dense: bool
    tape: ActTape | None


class ActGradients(NamedTuple):
    reading: Tensor  # (T,B,D), inside the sigmoid; this and the next are zero past a row's length
    fed: Tensor  # (T,B,H), inside the tanh
    d0: Tensor | None


def act_sections(inputs: sclstm.Inputs) -> list[Section]:
    (T, B, _), (H, D) = inputs.x.shape, inputs.weight_dc.shape
    return [((T + 1, B, D), torch.float32), ((T, B, D), torch.float32), ((T, B, H), torch.float32)]
