"""The SC-LSTM generator (Wen et al. 2015), which learns when each part of the act has been said."""

from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn, ops
from rnnlg_cuda.core.network import Inputs, Tensors
from rnnlg_cuda.core.tokens import Batch, Unrolled
from rnnlg_cuda.families.acts.network import ActGenerator
from rnnlg_cuda.families.acts.options import ActArchitecture
from rnnlg_cuda.text import Sizes


class ScLstm(ActGenerator):
    FIELDS = ("type", "d0")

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
