"""The LSTM generator with heuristic gates: a feature is switched off once its slot token has been said."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn
from rnnlg_cuda.core.network import Inputs, Tensors, embedding_table
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.families.acts.network import ActGenerator
from rnnlg_cuda.families.acts.options import ActArchitecture
from rnnlg_cuda.text import Sizes


class HeuristicLstm(ActGenerator):
    FIELDS = ("type", "features", "closer", "due")

    def __init__(self, sizes: Sizes, architecture: ActArchitecture) -> None:
        super().__init__(sizes, architecture)
        self.features = embedding_table(sizes.features, self.hidden)
        self.layer = nn.LSTM(2 * self.hidden, self.hidden)

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        context = (
            embedding(inputs["type"], self.types),
            embedding(inputs["features"], self.features),
            inputs["closer"],
        )
        return (*self.zero_state(inputs), inputs["due"]), context

    def state_axes(self) -> Sequence[str]:
        return "B", "B", "BS"

    def context_axes(self) -> Sequence[str]:
        return "B", "BS", "BS"

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        # The gates depend on the words alone, so all steps' are known before the recurrence starts.
        (h, c, due), (act_type, features, closer) = state, context
        due = due - (words[:, :, None] == closer).cumsum(dim=0)
        gates = (due > 0).to(x.dtype)
        z = torch.baddbmm(act_type[:, None], gates.transpose(0, 1), features).tanh().transpose(0, 1)
        y, (h, c) = self.layer(torch.cat([x, z], dim=2), (h[None], c[None]), lengths)
        return Unrolled(y, (h[0], c[0], due[-1]), gates)
