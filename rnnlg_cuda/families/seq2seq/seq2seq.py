"""The encoder-decoder (Sutskever et al. 2014), with or without attention (Bahdanau et al. 2015)."""

from collections.abc import Sequence

from torch import Tensor

from rnnlg_cuda.core.layers import DecoderStack, Stack
from rnnlg_cuda.core.network import Inputs, Tensors, embedding_table
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.families.seq2seq.options import Seq2seqArchitecture
from rnnlg_cuda.text import EOS, Ids, Sizes


class Seq2seq(TextGenerator):
    ARCHITECTURE = Seq2seqArchitecture

    def __init__(self, sizes: Sizes, architecture: Seq2seqArchitecture) -> None:
        super().__init__(sizes, architecture, architecture.layers)
        H, self.backwards = self.hidden, architecture.encoder == "reversed"
        # Where both sides speak one language, they share one table.
        self.source_words = embedding_table(sizes.sources, H, self.SPREAD) if sizes.sources else None
        self.encoder = Stack(
            architecture.cell, H, H, architecture.layers, architecture.encoder == "bidirectional"
        )
        self.decoder = DecoderStack(
            architecture.cell, H, architecture.layers, architecture.attention == "additive"
        )

    def joined(self, turns: Sequence[Ids]) -> Ids:
        """One sentence, or a dialogue's turns, as they are read. Each ends with the boundary token."""
        ids = tuple(token for turn in turns for token in (*turn, EOS))
        return ids[-2::-1] + ids[-1:] if self.backwards else ids

    def inputs(self, conditions: Sequence[Sequence[Ids]]) -> Inputs:
        return self.as_sources([(self.joined(turns),) for turns in conditions])

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        x, lengths = self.embedded_sources(
            inputs, self.words if self.source_words is None else self.source_words
        )
        masks = self.layer_masks(inputs, len(lengths))
        sources, state = self.encoder(x, lengths, (), masks)
        return state, self.decoder.context(sources, lengths, masks)

    def context_axes(self) -> Sequence[str]:
        return self.decoder.context_axes()

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        return self.decoder(x, lengths, state, context)

    def encoding(self, inputs: Inputs) -> Tensor:
        return self.start(inputs)[0][0][:, -1]
