"""Launches dropout_mask.cpp."""

from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call


def fill(mask: Tensor, rate: float, seed: int) -> Tensor:
    """`mask` is contiguous float32, `rate` is below 1, and `seed` below 2**63."""
    call("dropout_mask", (mask.numel(), int(rate * 2**32), seed), mask)
    return mask
