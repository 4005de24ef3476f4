"""Launches linear.cpp."""

from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call


def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x (N,H), weight (V,H) and bias (V) are contiguous float32."""
    out = x.new_empty(len(x), len(weight))
    call("linear", (*x.shape, len(weight), 0), x, weight, bias, out, None, None)
    return out


def backward(x: Tensor, weight: Tensor, dout: Tensor) -> tuple[Tensor, Tensor]:
    dx, dweight = x.new_empty(x.shape), x.new_empty(weight.shape)
    call("linear", (*x.shape, len(weight), 1), x, weight, None, dout, dx, dweight)
    return dx, dweight
