"""The SC-LSTM generator (Wen et al. 2015), which learns when each part of the act has been said."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from rnnlg_cuda import nn, ops
from rnnlg_cuda.core.network import Inputs, Tensors
from rnnlg_cuda.core.tokens import Batch, Unrolled
from rnnlg_cuda.decoding.problem import Logits
from rnnlg_cuda.families.acts.network import ActGenerator
from rnnlg_cuda.families.acts.options import ActArchitecture
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.ops.unroll import lstm_gates
from rnnlg_cuda.text import Sizes


class ScLstm(ActGenerator):
    FIELDS, RAGGED = ("type", "d0"), ("ids", "d0")

    def __init__(self, sizes: Sizes, architecture: ActArchitecture) -> None:
        super().__init__(sizes, architecture)
        self.layer = nn.SCLSTM(
            self.hidden, self.hidden, sizes.features, gates_see_act=architecture.gates_see_act
        )

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        return (*self.zero_state(inputs), inputs["d0"]), (embedding(inputs["type"], self.types),)

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        (h, c, d), (act_type,) = state, context
        y, state, *acts = self.layer(
            x, d, lengths, state=(h, c), act_bias=act_type, return_acts=lengths is not None
        )
        return Unrolled(y, state, acts[0] if acts else None)

    def extra_cost(self, batch: Batch, unrolled: Unrolled) -> Tensor | None:
        assert unrolled.trace is not None
        return ops.gate_cost(unrolled.trace, batch.inputs["d0"], batch.lengths)

    def search_inputs(self, conditions: Sequence[Meaning]) -> Inputs:
        """d0 (B,S) holds only each act's own features, whose `ids` come with it."""
        own = [sorted(set(meaning.features)) for meaning in conditions]
        S = max(1, *map(len, own))
        ids = np.array(
            [[m.type + 1, *row, *[0] * (S - len(row))] for m, row in zip(conditions, own, strict=True)]
        )
        d0 = np.array([[1] * len(row) + [0] * (S - len(row)) for row in own], np.float32)
        placed = torch.from_numpy(ids).to(self.words.device)
        return {"type": placed[:, 0], "ids": placed[:, 1:], "d0": torch.from_numpy(d0).to(self.words)}

    def start_search(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        """The context gains the weights of those features, (B,S,·)."""
        state, context = self.start(inputs)
        if (features := inputs.get("ids")) is None:
            return state, context
        layer = self.layer
        tables: list[Any] = [layer.weight_ir, layer.weight_hr, layer.weight_dc.T]
        own = [*(embedding(features, table) for table in tables), layer.bias_r.take(features)]  # type: ignore[union-attr]
        if layer.weight_dg is not None and layer.weight_dr is not None:
            own += layer.weight_dg.T[features], layer.weight_dr[features[:, :, None], features[:, None]]
        return state, (*context, *own)

    def state_axes(self) -> Sequence[str]:
        return "B", "B", "BS"

    def context_axes(self) -> Sequence[str]:
        return "B", *["BS"] * 5, "BSS"

    def step(self, words: Tensor, state: Tensors, *context: Tensor) -> tuple[Logits, Tensors]:
        """The layer's equations over those features alone, as its own kernels skip the others."""
        if len(context) == 1:
            return super().step(words, state, *context)
        (h, c, d), (act_type, from_x, from_h, to_cell, bias_r, *from_d) = state, context
        x, layer = embedding(words, self.words), self.layer
        gates = linear(x, layer.weight_ih, layer.bias) + linear(h, layer.weight_hh)
        reading = (from_x * x[:, None] + from_h * h[:, None]).sum(dim=2) + bias_r
        if from_d:
            gates = gates + (from_d[0] * d[:, :, None]).sum(dim=1)
            reading = reading + (from_d[1] * d[:, None]).sum(dim=2)
        d = reading.sigmoid() * d
        o, c = lstm_gates(gates, c)
        c = c + ((to_cell * d[:, :, None]).sum(dim=1) + act_type).tanh()
        h = o * c.tanh()
        return self.logits(h), (h, c, d)
