"""Drop-in LSTMCell and GRUCell: sequences of one step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rnnlg_cuda.nn.handover import cell_goes_to_torch
from rnnlg_cuda.ops.recurrence import Inputs, Options, recurrence


def one_step(x: Tensor, input_size: int, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """x as (1,B,I) and the state as (B,·), whether or not they came batched."""
    if x.dim() not in (1, 2) or x.shape[-1] != input_size:
        raise ValueError(
            f"the input must have the shape (B,{input_size}) or ({input_size},), got {tuple(x.shape)}"
        )
    return (x[None], list(state)) if x.dim() == 2 else (x[None, None], [s[None] for s in state])


def _advance(cell: str, module: torch.nn.RNNCellBase, x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    steps, start = one_step(x, module.input_size, state)
    inputs = Inputs(steps, module.weight_ih, module.weight_hh, module.bias_ih, module.bias_hh, *start)
    _, *new = recurrence(inputs, Options(cell))
    return [s if x.dim() == 2 else s[0] for s in new if s is not None]


class LSTMCell(torch.nn.LSTMCell):
    """`torch.nn.LSTMCell`. Under autocast the cell state stays in float32."""

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise TypeError("hx must be a pair of tensors, (h, c)")
        if cell_goes_to_torch(input, self.hidden_size):
            return super().forward(input, hx)
        h, c = _advance("lstm", self, input, hx or ())
        return h, c


class GRUCell(torch.nn.GRUCell):
    """`torch.nn.GRUCell`."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if cell_goes_to_torch(input, self.hidden_size):
            return super().forward(input, hx)
        return _advance("gru", self, input, () if hx is None else (hx,))[0]
