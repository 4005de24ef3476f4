"""The models' dense layers. On some processors torch's own product runs at a third of the FMA rate."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rnnlg_cuda.ops import backends

FEWEST_ROWS = 8  # fewer cannot repay packing the weight


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return backends.launcher("cpu", "linear").forward(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> Any:
        launcher = backends.launcher("cpu", "linear")
        return *launcher.backward(*ctx.saved_tensors, dout.contiguous()), dout.sum(dim=0)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x · weightᵀ + bias, for x (..., H)."""
    V, H = weight.shape
    fits = x.shape[-1] == H and x.dtype == weight.dtype and x.is_cpu and x.numel() >= FEWEST_ROWS * H
    if not (fits and backends.has_cpu_kernels(weight)):
        return torch.nn.functional.linear(x, weight, bias)
    run = _Linear.apply if torch.is_grad_enabled() else backends.launcher("cpu", "linear").forward
    return run(x.reshape(-1, H).contiguous(), weight.contiguous(), bias.contiguous()).view(*x.shape[:-1], V)
