"""The blocks that the text models are built from. Every vector in them has H elements.

A state is (h,) or (h, c), each (B, layers, H). `masks` (B, layers - 1, H) is the dropout between layers.
"""

import torch
from torch import Tensor

from rnnlg_cuda import nn
from rnnlg_cuda.core.network import Tensors
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.nn.freezing import Freezable, Matrices
from rnnlg_cuda.ops.frozen import Layout
from rnnlg_cuda.ops.linear import linear

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class Dense(Freezable, torch.nn.Linear):
    def _matrices(self) -> Matrices:
        return {"weight": (self.weight, Layout())}

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self._frozen)


def _packed(state: Tensors) -> Tensor | Tensors | None:
    """As the layers of `nn` take it."""
    return state[0] if len(state) == 1 else state or None


def _unpacked(state: Tensor | Tensors) -> Tensors:
    return (state,) if isinstance(state, Tensor) else state


class Stack(torch.nn.ModuleList):
    """Recurrent layers. Those that run in both directions add the two outputs, and the two last states."""

    def __init__(self, cell: str, inputs: int, H: int, layers: int = 1, bidirectional: bool = False) -> None:
        super().__init__(
            CELLS[cell](H if i else inputs, H, bidirectional=bidirectional) for i in range(layers)
        )
        self.cell, self.hidden, self.bidirectional = cell, H, bidirectional

    def zeros(self, like: Tensor, B: int) -> Tensors:
        return tuple(like.new_zeros(B, len(self), self.hidden) for _ in range(1 + (self.cell == "lstm")))

    def forward(
        self, x: Tensor, lengths: Tensor | None, state: Tensors = (), masks: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        lasts = []
        for i, layer in enumerate(self):
            if i and masks is not None:
                x = x * masks[:, i - 1]
            x, last = layer(x, _packed(tuple(s[:, i][None] for s in state)), lengths)
            if self.bidirectional:
                x = torch.add(*x.chunk(2, dim=2))
            lasts.append([s.sum(dim=0) for s in _unpacked(last)])
        return x, tuple(torch.stack(parts, dim=1) for parts in zip(*lasts, strict=True))


class DecoderStack(torch.nn.Module):
    """Bahdanau et al. (2015): the first layer may attend, and the output is tanh(W [h_t, x_t, z_t] + b)."""

    def __init__(self, cell: str, H: int, layers: int, attention: bool) -> None:
        super().__init__()
        self.first = nn.AttentionDecoder(H, H, H, H, cell, query_sees_input=True) if attention else None
        self.rest = Stack(cell, H, H, layers - attention)
        self.readout = Dense((2 + attention) * H, H)

    def context(self, sources: Tensor, lengths: Tensor, masks: Tensor) -> Tensors:
        """`sources` is (S,B,H)."""
        if self.first is None:
            return (masks,)
        sources = sources.transpose(0, 1).contiguous()
        return masks, sources, linear(sources, self.first.weight_sk, self.first.bias_k), lengths

    def context_axes(self) -> tuple[str, ...]:
        return ("B",) if self.first is None else ("B", "BS", "BS", "B")

    def forward(self, x: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Unrolled:
        if self.first is None:
            y, state = self.rest(x, lengths, state, *context)
            return Unrolled(self.readout(torch.cat([y, x], dim=2)).tanh(), state)
        masks, sources, keys, source_lengths = context
        own = _packed(tuple(s[:, 0] for s in state))
        y, last, (z, weights) = self.first(x, sources, lengths, source_lengths, state=own, keys=keys)
        last = tuple(s[:, None] for s in _unpacked(last))
        if len(self.rest):
            y, upper = self.rest(y * masks[:, 0], lengths, tuple(s[:, 1:] for s in state), masks[:, 1:])
            last = tuple(torch.cat(pair, dim=1) for pair in zip(last, upper, strict=True))
        return Unrolled(self.readout(torch.cat([y, x, z], dim=2)).tanh(), last, weights)
