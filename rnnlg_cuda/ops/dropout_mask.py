"""Dropout masks. On a CPU, torch draws one number at a time, which can cost as much as the recurrence."""

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu import dropout_mask as launcher
from rnnlg_cuda.ops import plans


def dropout_mask(like: Tensor, shape: tuple[int, ...], rate: float) -> Tensor:
    """Zeros at `rate`, and 1 / (1 - rate) elsewhere. It follows `torch.manual_seed`."""
    if rate < 1 and plans.use_cpu_kernel(like):
        seed = int(torch.randint(2**63 - 1, ()))
        return launcher.fill(like.new_empty(shape), rate, seed)
    return torch.nn.functional.dropout(like.new_ones(shape), rate)
