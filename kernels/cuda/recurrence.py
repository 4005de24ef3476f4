"""Launches recurrence.cu."""

from functools import cache

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import unroll
from rnnlg_cuda.kernels.gpu.layer import Layer, LayerGradients, Tape
from rnnlg_cuda.kernels.signatures.recurrence import Outputs

HELD_WEIGHTS = 48  # float4s: 192 of a thread's 255 registers


@cache
def _plan(cell: str, dtype: torch.dtype, H: int) -> unroll.Plan:
    return unroll.plan("recurrence.cu", cell, dtype, unroll.width_for(H), HELD_WEIGHTS, H=H)


def plan(layer: Layer) -> unroll.Plan:
    return _plan(layer.cell, layer.x.dtype, layer.weight_hh.shape[1])


def forward(layer: Layer, from_x: Tensor, outputs: Outputs, tape: Tape | None) -> None:
    arguments = unroll.forward_arguments(layer, from_x, outputs, tape)
    plan(layer).kernel("recurrence_forward")(layer.x.shape[1], arguments)


def backward(layer: Layer, tape: Tape, grads: Outputs, found: LayerGradients) -> None:
    arguments = unroll.backward_arguments(layer, tape, grads, found)
    plan(layer).kernel("recurrence_backward")(layer.x.shape[1], arguments)
