"""Launches linear.cpp."""

from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x (N,H), weight (V,H) and bias (V) are contiguous float32."""
    out = x.new_empty(len(x), len(weight))
    call("linear", (*x.shape, len(weight)), x, weight, bias, out)
    return out
