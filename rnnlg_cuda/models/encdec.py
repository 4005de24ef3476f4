"""The encoder-decoder generator, which attends over the embeddings of an act's slot-value pairs."""

from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn
from rnnlg_cuda.models.acts import Acts, Sizes
from rnnlg_cuda.models.network import embedding_table
from rnnlg_cuda.models.writer import Ran, Tensors, Writer
from rnnlg_cuda.options import Architecture


class EncoderDecoder(Writer):
    FIELDS = ("type", "slots", "classes", "count")

    def __init__(self, sizes: Sizes, architecture: Architecture) -> None:
        super().__init__(sizes, architecture)
        H = self.hidden
        self.slots, self.classes = embedding_table(sizes.slots, H), embedding_table(sizes.classes, H)
        self.layer = nn.AttentionDecoder(H, H, H, H, query_sees_input=True)

    def start(self, acts: Acts) -> tuple[Tensors, Tensors]:
        pairs = embedding(acts["slots"], self.slots) + embedding(acts["classes"], self.classes)
        return self.zero_state(acts), (
            embedding(acts["type"], self.types),
            pairs,
            self.layer.keys(pairs),
            acts["count"],
        )

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        act_type, pairs, keys, count = context
        y, state, (_, weights) = self.layer(
            x, pairs, lengths, count, state=state, keys=keys, context_bias=act_type
        )
        return Ran(y, state, weights)
