"""Where the drop-in modules call torch's own kernels instead of ours. `docs/kernels.md` gives the reasons.

This happens only under `use_backend("auto")`, and never inside `torch.compile`.
"""

import torch
from torch import Tensor

from rnnlg_cuda.ops import backends

RESIDENT_HIDDEN = 128  # the widest layer whose weights stay in a GPU's registers


def _allowed() -> bool:
    return backends.mode == "auto" and not torch.compiler.is_compiling()


def layer_goes_to_torch(x: Tensor, hidden_size: int) -> bool:
    """For a layer that uses neither `lengths` nor recurrent dropout, which torch lacks."""
    return x.is_cuda and hidden_size > RESIDENT_HIDDEN and _allowed()


def cell_goes_to_torch(x: Tensor, hidden_size: int) -> bool:
    """A lone step cannot repay the packing of large weights."""
    return hidden_size > RESIDENT_HIDDEN and _allowed()
