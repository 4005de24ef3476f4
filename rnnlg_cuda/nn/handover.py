"""Where the drop-in modules call torch's own kernels instead of ours. `docs/kernels.md` gives the reasons.

This happens only under `use_backend("auto")`, and never inside `torch.compile`.
"""

import torch
from torch import Tensor

from rnnlg_cuda.ops import backends
from rnnlg_cuda.ops.arguments import autocast_dtype

RESIDENT_HIDDEN = 128  # the widest layer whose weights stay in a GPU's registers
FEW_ROWS = 2


def _allowed() -> bool:
    """Ask this before looking at a size: `torch.compile` would guard on the size, and compile again."""
    return backends.mode == "auto" and not torch.compiler.is_compiling()


def layer_goes_to_torch(x: Tensor, hidden_size: int) -> bool:
    """For a layer that uses neither `lengths` nor recurrent dropout, which torch lacks."""
    return _allowed() and x.is_cuda and hidden_size > RESIDENT_HIDDEN


def cell_goes_to_torch(x: Tensor, hidden_size: int) -> bool:
    """On a CPU, one step of a few rows cannot repay packing the weights. Under autocast ours is always
    used, because it keeps the cell state in float32."""
    if not _allowed():
        return False
    slower = (
        hidden_size > RESIDENT_HIDDEN if x.is_cuda else x.dim() == 1 or (x.dim() == 2 and len(x) <= FEW_ROWS)
    )
    return slower and autocast_dtype(x, x.device.type) is None
