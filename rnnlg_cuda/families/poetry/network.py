"""The keyword-planned poet (Wang et al. 2016), which writes a line from its keyword and the lines before.

It attends over the keyword's places, followed by the earlier lines' characters. Each input embedding also
says how many characters the line still needs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda.core.layers import DecoderStack, Dense, Stack
from rnnlg_cuda.core.network import Inputs, Tensors, embedding_table
from rnnlg_cuda.core.texts import TextGenerator, padded
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.families.poetry.codec import LINE_LENGTHS, Brief
from rnnlg_cuda.families.poetry.keywords import LONGEST_KEYWORD
from rnnlg_cuda.options import Architecture
from rnnlg_cuda.text import Sizes


class Poet(TextGenerator):
    ARCHITECTURE = Architecture

    def __init__(self, sizes: Sizes, architecture: Architecture) -> None:
        super().__init__(sizes, architecture)
        H = self.hidden
        self.places = embedding_table(max(LINE_LENGTHS) + 1, H, self.SPREAD)
        self.keyword_encoder = Stack("gru", H, H, bidirectional=True)
        self.encoder = Stack("gru", H, H, bidirectional=True)
        self.bridge = Dense(2 * H, H)
        self.decoder = DecoderStack("gru", H, 1, attention=True)

    def inputs(self, conditions: Sequence[Brief]) -> Inputs:
        keywords, lengths = padded([brief.keyword for brief in conditions], LONGEST_KEYWORD)
        left = torch.tensor([brief.length for brief in conditions])
        own = {"keywords": keywords, "keyword_lengths": lengths, "left": left}
        before = self.as_sources([(brief.before,) for brief in conditions])
        return before | {name: tensor.to(self.words.device) for name, tensor in own.items()}

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        x, lengths = self.embedded_sources(inputs, self.words)
        before, (of_before,) = self.encoder(x, lengths)
        x = embedding(inputs["keywords"].T, self.words)
        keyword, (of_keyword,) = self.keyword_encoder(x, inputs["keyword_lengths"])
        h = self.bridge(torch.cat([of_keyword, of_before], dim=2)).tanh()
        sources, masks = torch.cat([keyword, before]), self.layer_masks(inputs, len(h))
        return (h, inputs["left"]), self.decoder.context(sources, LONGEST_KEYWORD + lengths, masks)

    def context_axes(self) -> Sequence[str]:
        return self.decoder.context_axes()

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        h, left = state
        needed = (left - torch.arange(len(x), device=x.device)[:, None]).clamp(min=0)
        unrolled = self.decoder(x + embedding(needed, self.places), lengths, (h,), context)
        return unrolled._replace(state=(*unrolled.state, left - len(x)))
