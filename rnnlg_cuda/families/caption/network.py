"""The decoder of Xu et al. (2015), with soft attention over a picture's grid. Its inputs are

grid      (B,S,C)  the encoder's features
coverage  (B)      the weight of the doubly stochastic penalty
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rnnlg_cuda.core.layers import DecoderStack, Dense
from rnnlg_cuda.core.network import Inputs, Tensors, dropped, embedding_table
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.core.tokens import Batch, Unrolled
from rnnlg_cuda.families.caption.options import CaptionArchitecture
from rnnlg_cuda.text import Sizes

if TYPE_CHECKING:
    from rnnlg_cuda.families.caption.encoders import Grid


class Captioner(TextGenerator):
    ARCHITECTURE = CaptionArchitecture

    def __init__(self, sizes: Sizes, architecture: CaptionArchitecture) -> None:
        super().__init__(sizes, architecture)
        H, self.coverage = self.hidden, architecture.coverage
        self.projection, self.places = (
            Dense(sizes.features, H),
            embedding_table(sizes.sources, H, self.SPREAD),
        )
        self.to_state = Dense(H, 2 * H)
        self.decoder = DecoderStack("lstm", H, 1, architecture.attention == "additive")

    def inputs(self, conditions: Sequence["Grid"]) -> Inputs:
        grid = torch.stack([one.features for one in conditions]).to(self.device)
        return {"grid": grid, "coverage": self.words.new_full((len(grid),), self.coverage)}

    def masks(self, batch: Batch) -> Inputs:
        return super().masks(batch) | {"mask_grid": self.mask(*batch.inputs["grid"].shape[:2])}

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        cells = (self.projection(inputs["grid"].to(self.words.dtype)) + self.places).relu()
        cells = dropped(cells, inputs, "mask_grid")
        B, S, _ = cells.shape
        state = self.to_state(cells.mean(dim=1, keepdim=True)).tanh().to(cells).chunk(2, dim=2)
        lengths = torch.full((B,), S, device=self.device)
        return state, self.decoder.context(cells.transpose(0, 1), lengths, self.layer_masks(inputs, B))

    def context_axes(self) -> Sequence[str]:
        return self.decoder.context_axes()

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        return self.decoder(x, lengths, state, context)

    def extra_cost(self, batch: Batch, unrolled: Unrolled) -> Tensor | None:
        """Equation 14: λ Σ_i (1 - Σ_t α_ti)²."""
        if unrolled.trace is None:
            return None
        return batch.inputs["coverage"] * (
            1 - unrolled.trace.sum(dim=0, dtype=self.words.dtype)
        ).square().sum(dim=1)
