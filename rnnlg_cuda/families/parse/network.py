"""The parser (Vinyals et al. 2015): an encoder-decoder with attention, from words to the steps of a tree.

The steps so far say which word comes next and which phrase is open, so the decoder need not learn to count.
Its input gains W [e_next, e_first, label] + b, where e are the encoder's states at the next word and at the
open phrase's first. Each of the C runs of `sources` is one feature of the words.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda.core.layers import DecoderStack, Dense, Stack
from rnnlg_cuda.core.network import Inputs, Tensors, embedding_table
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.families.parse.codec import CLOSE, FEATURES, FIRST_OPEN, MAX_DEPTH
from rnnlg_cuda.families.parse.options import ParserArchitecture
from rnnlg_cuda.text import EOS, Ids, Sizes


class Parser(TextGenerator):
    ARCHITECTURE = ParserArchitecture
    SPREAD = 0.2

    def __init__(self, sizes: Sizes, architecture: ParserArchitecture) -> None:
        super().__init__(sizes, architecture, architecture.layers)
        H, self.first_tag = self.hidden, sizes.types
        self.source_words = embedding_table(sizes.sources, H, self.SPREAD)
        self.encoder = Stack("lstm", H, H, architecture.layers, bidirectional=True)
        self.place = Dense(3 * H, H)
        self.decoder = DecoderStack("lstm", H, 1, attention=True)

    def inputs(self, conditions: Sequence[Sequence[Ids]]) -> Inputs:
        """`first_tag` is for the reference, which sees only weights and inputs."""
        first_tag = torch.full((len(conditions),), self.first_tag, device=self.device)
        return self.as_sources(conditions) | {"first_tag": first_tag}

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        """After h and c, the state has the count of words taken, the depth, and the open phrases."""
        x, lengths = self.embedded_sources(inputs, self.source_words)
        lengths = lengths[::FEATURES].contiguous()
        B, masks = len(lengths), self.layer_masks(inputs, len(lengths))
        sources, _ = self.encoder(x.unflatten(1, (B, FEATURES)).sum(dim=2), lengths, (), masks)
        zeros, count = self.words.new_zeros(B, 1, self.hidden), lengths.new_zeros(B)
        phrases = lengths.new_full((B, MAX_DEPTH + 1), EOS)  # the root's label, and its first word is 0
        return (zeros, zeros, count, count, phrases), self.decoder.context(sources, lengths, masks)

    def context_axes(self) -> Sequence[str]:
        return self.decoder.context_axes()

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        (h, c, taken, depth, phrases), sources, V = state, context[1], len(self.words)
        # A search also steps its dead hypotheses, whose tokens may be anything. Hence the clamps.
        opens = (words >= FIRST_OPEN) & (words < self.first_tag)
        taken = (taken + 1 + (words >= self.first_tag).cumsum(dim=0)).clamp(max=sources.shape[1]) - 1
        depth = (depth + (opens.long() - (words == CLOSE).long()).cumsum(dim=0)).clamp(0, MAX_DEPTH)
        tops = []  # a phrase is kept as V · its first word + its label
        for opened, level, phrase in zip(
            opens[:, :, None], depth[:, :, None], taken * V + words, strict=True
        ):
            tops.append(torch.where(opened, phrase[:, None], phrases.gather(1, level)))
            phrases = phrases.scatter(1, level, tops[-1])
        top = torch.stack(tops)[:, :, 0]
        places = torch.stack([taken, top // V], dim=2).transpose(0, 1).flatten(1)  # (B,2T)
        seen = sources.gather(1, places[:, :, None].expand(-1, -1, self.hidden))
        seen = seen.unflatten(1, (-1, 2)).transpose(0, 1)
        place = self.place(torch.cat([seen.flatten(2), embedding(top % V, self.words)], dim=2))
        unrolled = self.decoder(x + place, lengths, (h, c), context)
        return unrolled._replace(state=(*unrolled.state, taken[-1], depth[-1], phrases))
