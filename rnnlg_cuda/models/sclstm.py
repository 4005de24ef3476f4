"""The SC-LSTM generator (Wen et al. 2015), which learns when each part of the act has been said."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn, ops
from rnnlg_cuda.models.acts import ActWriter
from rnnlg_cuda.models.network import Batch, Given
from rnnlg_cuda.models.writer import Ran, Tensors
from rnnlg_cuda.options import Architecture
from rnnlg_cuda.text import Meaning, Sizes


class ScLstm(ActWriter):
    FIELDS = ("type", "d0")

    def __init__(self, sizes: Sizes, layout: Architecture) -> None:
        super().__init__(sizes, layout)
        self.layer = nn.SCLSTM(self.hidden, self.hidden, sizes.features, gates_see_act=layout.gates_see_act)

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        return (*self.zero_state(given), given["d0"]), (embedding(given["type"], self.types),)

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        (h, c, d), (act_type,) = state, context
        y, state, *acts = self.layer(
            x, d, lengths, state=(h, c), act_bias=act_type, return_acts=lengths is not None
        )
        return Ran(y, state, acts[0] if acts else None)

    def extra_cost(self, batch: Batch, ran: Ran) -> Tensor | None:
        assert ran.trace is not None
        return ops.gate_cost(ran.trace, batch.given["d0"], batch.lengths)

    def tensors(self, meanings: Sequence[Meaning]) -> tuple[Tensor | None, ...]:
        """The weights and acts that `decoding.sclstm_search` takes."""
        given, output = self.given(meanings), self.output
        return (
            self.words,
            *self.layer._weights(),
            output.weight,
            output.bias,
            given["d0"],
            self.types[given["type"]],
        )
