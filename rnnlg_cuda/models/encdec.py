"""The encoder-decoder generator, which attends over the embeddings of an act's slot-value pairs."""

from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn
from rnnlg_cuda.models.acts import ActWriter
from rnnlg_cuda.models.network import Given, embedding_table
from rnnlg_cuda.models.writer import Ran, Tensors
from rnnlg_cuda.options import Architecture
from rnnlg_cuda.text import Sizes


class EncoderDecoder(ActWriter):
    FIELDS = ("type", "slots", "classes", "count")

    def __init__(self, sizes: Sizes, layout: Architecture) -> None:
        super().__init__(sizes, layout)
        H = self.hidden
        self.slots, self.classes = embedding_table(sizes.slots, H), embedding_table(sizes.classes, H)
        self.layer = nn.AttentionDecoder(H, H, H, H, query_sees_input=True)

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        pairs = embedding(given["slots"], self.slots) + embedding(given["classes"], self.classes)
        return self.zero_state(given), (
            embedding(given["type"], self.types),
            pairs,
            self.layer.keys(pairs),
            given["count"],
        )

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        act_type, pairs, keys, count = context
        y, state, (_, weights) = self.layer(
            x, pairs, lengths, count, state=state, keys=keys, context_bias=act_type
        )
        return Ran(y, state, weights)
