"""Launches adamw.cpp. Every tensor is contiguous float32, and the scalars are tensors too."""

from array import array
from collections.abc import Sequence

from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call


def step(
    groups: Sequence[tuple[Tensor, Tensor, Tensor, Tensor]], rate: Tensor, decay: Tensor, steps: Tensor
) -> None:
    """Each group is a weight, its gradient, and its two moments. Adds one to `steps` first."""
    table = array("q")
    for weight, gradient, mean, square in groups:
        table.extend(
            (weight.numel(), weight.data_ptr(), gradient.data_ptr(), mean.data_ptr(), square.data_ptr())
        )
    call("adamw", (len(groups), table.buffer_info()[0]), rate, decay, steps)
