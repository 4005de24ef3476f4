"""The encoder-decoder (Sutskever et al. 2014), with or without attention (Bahdanau et al. 2015)."""

from collections.abc import Sequence

from torch import Tensor

from rnnlg_cuda.models.layers import Decoder, Stack
from rnnlg_cuda.models.network import Given, Tensors, embedding_table
from rnnlg_cuda.models.texts import TextWriter
from rnnlg_cuda.models.writer import Ran
from rnnlg_cuda.options import Seq2seqLayout
from rnnlg_cuda.text import EOS, Ids, Sizes


class Seq2seq(TextWriter):
    FAMILY, LAYOUT = "seq2seq", Seq2seqLayout

    def __init__(self, sizes: Sizes, layout: Seq2seqLayout) -> None:
        super().__init__(sizes, layout, layout.layers)
        H, self.backwards = self.hidden, layout.encoder == "reversed"
        # Where both sides speak one language, they share one table.
        self.source_words = embedding_table(sizes.sources, H, self.SPREAD) if sizes.sources else None
        self.encoder = Stack(layout.cell, H, H, layout.layers, layout.encoder == "bidirectional")
        self.decoder = Decoder(layout.cell, H, layout.layers, layout.attention == "additive")

    def given(self, conditions: Sequence[Sequence[Ids]]) -> Given:
        """A condition is one sentence, or a dialogue's turns. Each ends with the boundary token."""
        joined = [tuple(token for turn in turns for token in (*turn, EOS)) for turns in conditions]
        return self.as_sources([(ids[-2::-1] + ids[-1:] if self.backwards else ids,) for ids in joined])

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        x, lengths = self.embedded_sources(
            given, self.words if self.source_words is None else self.source_words
        )
        masks = self.layer_masks(given, len(lengths))
        sources, state = self.encoder(x, lengths, (), masks)
        return state, self.decoder.context(sources, lengths, masks)

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        return self.decoder(x, lengths, state, context)

    def encoding(self, given: Given) -> Tensor:
        return self.start(given)[0][0][:, -1]
