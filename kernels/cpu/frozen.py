"""Packs a weight once (weight.cpp)."""

from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call
from rnnlg_cuda.kernels.signatures.recurrence import GATES

FORMATS = {"float32": 1, "bfloat16": 2, "int8": 3}  # as in weight.h, where 0 is PyTorch's own layout
LONGEST_INT8_ROW = 1 << 17  # so that a sum fits in 32 bits


class Layout(NamedTuple):
    """A matrix is `gates` stacked blocks; see WeightShape in matmul.h."""

    gates: int = 1
    rotation: int = 0


def cell_layouts(cell: str) -> dict[str, Layout]:
    """Of the matrices that multiply a cell's input and its state."""
    return {"weight_ih": Layout(GATES[cell], rotation=int(cell == "gru")), "weight_hh": Layout(GATES[cell])}


def pack(weight: Tensor, layout: Layout, format: int) -> Tensor:
    """`weight` is contiguous float32. The result suits this build of the kernels only, so is never saved."""
    rows, columns = weight.shape
    if format == FORMATS["int8"] and columns > LONGEST_INT8_ROW:
        raise ValueError(f"int8 takes matrices of up to {LONGEST_INT8_ROW} columns, got {columns}")
    integers = layout.gates, rows // layout.gates, columns, layout.rotation, format
    size = weight.new_empty((), dtype=torch.int64)
    call("freeze", integers, None, None, size)
    packed = weight.new_empty(int(size))
    call("freeze", integers, weight, packed, None)
    return packed
