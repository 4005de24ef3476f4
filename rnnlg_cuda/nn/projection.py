"""An LSTM layer with `proj_size`: the gallery's projected cell, on the layer's own weights."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from rnnlg_cuda.cells import ProjectedLSTM, State
from rnnlg_cuda.nn.scan import BuiltInScan
from rnnlg_cuda.ops.recurrence import Inputs, Outputs

FEWEST_STEPS = 8  # with fewer, and one narrow row, torch's own loop is faster


class _Parts(NamedTuple):
    from_x: Any
    from_h: Any
    projection: Any


class _Borrowing(torch.nn.Module):
    """It holds nothing, so that one serves every layer and thread."""

    def forward(self, x: Tensor, state: State, mask: Tensor | None, weights: Any) -> State:
        weight_ih, weight_hh, bias_ih, bias_hh, weight_hr = weights
        parts: Any = _Parts(
            from_x=partial(linear, weight=weight_ih, bias=bias_ih),
            from_h=lambda h: linear(h if mask is None else h * mask, weight_hh, bias_hh),
            projection=partial(linear, weight=weight_hr),
        )
        return ProjectedLSTM.forward(parts, x, state)


_AXES = ("B",) * 4 + ("",) * 5  # x, h, c and the mask; then the weights
_SCANS = [BuiltInScan(_Borrowing(), _AXES, reverse=reverse) for reverse in (False, True)]


def projected(p: Inputs, reverse: bool, weight_hr: Tensor) -> Outputs:
    starts = zip((p.h0, p.c0), weight_hr.shape, strict=True)
    state = tuple([p.x.new_zeros(p.x.shape[1], size) if s is None else s for s, size in starts])
    weights = p.weight_ih, p.weight_hh, p.bias_ih, p.bias_hh, weight_hr
    y, (h, c) = _SCANS[int(reverse)](p.x, state, p.mask, weights, lengths=p.lengths)
    return Outputs(y, h, c)
