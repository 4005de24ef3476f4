"""The encoder-decoder generator, which attends over the embeddings of an act's slot-value pairs."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn
from rnnlg_cuda.core.network import Inputs, Tensors, embedding_table
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.families.acts.network import ActGenerator
from rnnlg_cuda.families.acts.options import ActArchitecture
from rnnlg_cuda.text import Sizes


class EncoderDecoder(ActGenerator):
    FIELDS = ("type", "slots", "classes", "count")

    def __init__(self, sizes: Sizes, architecture: ActArchitecture) -> None:
        super().__init__(sizes, architecture)
        H = self.hidden
        self.slots, self.classes = embedding_table(sizes.slots, H), embedding_table(sizes.classes, H)
        self.layer = nn.AttentionDecoder(H, H, H, H, query_sees_input=True)

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        pairs = embedding(inputs["slots"], self.slots) + embedding(inputs["classes"], self.classes)
        return self.zero_state(inputs), (
            embedding(inputs["type"], self.types),
            pairs,
            self.layer.keys(pairs),
            inputs["count"],
        )

    def context_axes(self) -> Sequence[str]:
        return "B", "BS", "BS", "B"

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        act_type, pairs, keys, count = context
        y, state, (_, weights) = self.layer(
            x, pairs, lengths, count, state=state, keys=keys, context_bias=act_type
        )
        return Unrolled(y, state, weights)
