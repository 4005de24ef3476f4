"""The hierarchical encoder-decoder (Serban et al. 2016).

One RNN encodes each turn, and a second runs over those encodings. Its last state joins every input of the
decoder, and through a linear layer every output.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rnnlg_cuda.models.layers import Dense, Stack
from rnnlg_cuda.models.network import Given, Tensors
from rnnlg_cuda.models.texts import TextWriter
from rnnlg_cuda.models.writer import Ran
from rnnlg_cuda.options import HredLayout
from rnnlg_cuda.text import EOS, Ids, Sizes


class Hred(TextWriter):
    FAMILY, LAYOUT = "seq2seq", HredLayout
    SPREAD = 0.3  # smaller embeddings fade on their way through two RNNs, and the context goes unused

    def __init__(self, sizes: Sizes, layout: HredLayout, latent: int = 0) -> None:
        super().__init__(sizes, layout, layout.layers)
        H = self.hidden
        self.encoder, self.context_rnn = Stack(layout.cell, H, H), Stack(layout.cell, H, H)
        self.decoder = Stack(layout.cell, 2 * H + latent, H, layout.layers)
        self.topic = Dense(H + latent, H)

    def given(self, conditions: Sequence[Sequence[Ids]]) -> Given:
        return self.as_sources([[(*turn, EOS) for turn in turns] for turns in conditions])

    def utterances(self, x: Tensor, lengths: Tensor) -> Tensor:
        """The last state plus the mean one, which keeps a turn's early words within reach of the gradient."""
        y, (h, *_) = self.encoder(x, lengths)
        return h[:, 0] + y.sum(dim=0) / lengths.clamp(min=1)[:, None]

    def encoding(self, given: Given) -> Tensor:
        lengths = given["source_lengths"]
        turns = self.utterances(*self.embedded_sources(given, self.words)).view(*lengths.shape, -1)
        return self.context_rnn(turns.transpose(0, 1), (lengths > 0).sum(dim=1))[1][0][:, 0]

    def conditioned(self, summary: Tensor, given: Given) -> tuple[Tensors, Tensors]:
        context = summary, self.topic(summary), self.layer_masks(given, len(summary))
        return self.decoder.zeros(summary, len(summary)), context

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        return self.conditioned(self.encoding(given), given)

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        summary, topic, masks = context
        y, state = self.decoder(torch.cat([x, summary.expand(len(x), -1, -1)], dim=2), lengths, state, masks)
        return Ran(y + topic, state)
