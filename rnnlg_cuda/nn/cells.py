"""Drop-in LSTMCell, GRUCell and RNNCell: sequences of one step."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.nn.drop_in import DropIn
from rnnlg_cuda.nn.freezing import Matrices
from rnnlg_cuda.nn.handover import cell_goes_to_torch
from rnnlg_cuda.ops import direct
from rnnlg_cuda.ops.frozen import INPUT, STATE
from rnnlg_cuda.ops.recurrence import Inputs, Options, recurrence

MATRICES = "weight_ih", "weight_hh"


def one_step(x: Tensor, input_size: int, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """x as (1,B,I) and the state as (B,·), whether or not they came batched."""
    if x.dim() not in (1, 2) or x.shape[-1] != input_size:
        raise ValueError(
            f"the input must have the shape (B,{input_size}) or ({input_size},), got {tuple(x.shape)}"
        )
    return (x[None], list(state)) if x.dim() == 2 else (x[None, None], [s[None] for s in state])


class Cell(DropIn, torch.nn.RNNCellBase):
    _cell: Any  # its name among the kernels

    def _matrices(self) -> Matrices:
        cell = self._cell
        return {"weight_ih": (self.weight_ih, INPUT[cell]), "weight_hh": (self.weight_hh, STATE[cell])}

    def _weights(self) -> tuple[Any, ...]:
        return self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh

    def _step(self, x: Any, hx: Any, h0: Any, c0: Any) -> Any:
        """What torch's `forward(x, hx)` returns. h0 and c0 are the parts of hx."""
        if self._frozen is not None and (self.training or torch.is_grad_enabled()) and self._needs_guard():
            return self._guarded(Cell._step, x, hx, h0, c0)
        if direct.is_open(x) and (found := self._directly(x, h0, c0)):
            return found[1] if found[2] is None else found[1:]
        if isinstance(x, torch.fx.Proxy):
            return self._as_fx_node(x, hx)
        state = [part for part in (h0, c0) if part is not None]
        if self._left_to_torch(x, state) or cell_goes_to_torch(x, self.hidden_size, self._frozen is not None):
            return self.REPLACES.forward(self, x, hx)
        steps, start = one_step(x, self.input_size, state)
        _, h, c = recurrence(Inputs(steps, *self._weights(), *start), Options(self._cell), self._packed())
        if self._cell == "lstm":
            return (h, c) if x.dim() == 2 else (h[0], c[0])
        return h if x.dim() == 2 else h[0]

    def _directly(self, x: Tensor, h0: Any, c0: Any) -> direct.Results | None:
        call, held = _direct_call(self._cell, x.shape, self.input_size, self.hidden_size), self._parameters
        try:  # `Module.__getattr__` is slow
            weights = held["weight_ih"], held["weight_hh"], held["bias_ih"], held["bias_hh"]
        except KeyError:
            weights = self._weights()
        if call is None:
            return None
        return direct.layer(call, x.contiguous(), weights, h0, c0, self._frozen, MATRICES)


@lru_cache(1024)
def _direct_call(cell: str, shape: torch.Size, I: int, H: int) -> direct.Call | None:
    if len(shape) not in (1, 2) or shape[-1] != I or 0 in (*shape, H):
        return None
    return direct.call_for(cell, (1, shape[:-1].numel(), I, H), False, None, (*shape[:-1], H))


class LSTMCell(Cell, torch.nn.LSTMCell):
    """`torch.nn.LSTMCell`. Under autocast the cell state stays in float32."""

    REPLACES, _cell = torch.nn.LSTMCell, "lstm"

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if hx is None or isinstance(hx, torch.fx.Proxy):
            return self._step(input, hx, None, None)
        if isinstance(hx, Tensor) or len(hx) != 2:
            raise TypeError("hx must be a pair of tensors, (h, c)")
        h, c = hx
        return self._step(input, hx, h, c)


class GRUCell(Cell, torch.nn.GRUCell):
    """`torch.nn.GRUCell`."""

    REPLACES, _cell = torch.nn.GRUCell, "gru"

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(input, hx, hx, None)


class RNNCell(Cell, torch.nn.RNNCell):
    """`torch.nn.RNNCell`."""

    REPLACES = torch.nn.RNNCell

    @property
    def _cell(self) -> str:
        if self.nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {self.nonlinearity!r}")
        return f"rnn_{self.nonlinearity}"

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(input, hx, hx, None)
