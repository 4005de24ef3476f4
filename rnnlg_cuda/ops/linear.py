"""A linear layer for decoding. On some processors torch's own product runs at a third of the FMA rate."""

import torch
from torch import Tensor

from rnnlg_cuda.ops import backends

FEWEST_ROWS = 8  # fewer cannot repay packing the weight


def linear(x: Tensor, layer: torch.nn.Linear) -> Tensor:
    """`layer(x)` for x (N,H). Our kernel has no backward pass, so it serves only under `no_grad`."""
    weight, bias = layer.weight, layer.bias
    fits = x.shape[1:] == weight.shape[1:] and x.dtype == weight.dtype and x.is_cpu and len(x) >= FEWEST_ROWS
    if fits and not torch.is_grad_enabled() and backends.has_cpu_kernels(weight):
        return backends.launcher("cpu", "linear").linear(
            x.contiguous(), weight.contiguous(), bias.contiguous()
        )
    return layer(x)
