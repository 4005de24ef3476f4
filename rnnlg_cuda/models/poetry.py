"""The keyword-planned poet (Wang et al. 2016), which writes a line from its keyword and the lines before.

It attends over the keyword's places, followed by the earlier lines' characters. Each input embedding also
says how many characters the line still needs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda.models.layers import Decoder, Dense, Stack
from rnnlg_cuda.models.network import Given, Tensors, embedding_table
from rnnlg_cuda.models.texts import TextWriter, padded
from rnnlg_cuda.models.writer import Ran
from rnnlg_cuda.options import Layout
from rnnlg_cuda.text import Sizes
from rnnlg_cuda.text.verse import LINE_LENGTHS, LONGEST_KEYWORD, Brief


class Poet(TextWriter):
    FAMILY, LAYOUT = "poetry", Layout

    def __init__(self, sizes: Sizes, layout: Layout) -> None:
        super().__init__(sizes, layout)
        H = self.hidden
        self.places = embedding_table(max(LINE_LENGTHS) + 1, H, self.SPREAD)
        self.keyword_encoder = Stack("gru", H, H, bidirectional=True)
        self.encoder = Stack("gru", H, H, bidirectional=True)
        self.bridge = Dense(2 * H, H)
        self.decoder = Decoder("gru", H, 1, attention=True)

    def given(self, conditions: Sequence[Brief]) -> Given:
        keywords, lengths = padded([brief.keyword for brief in conditions], LONGEST_KEYWORD)
        left = torch.tensor([brief.length for brief in conditions])
        own = {"keywords": keywords, "keyword_lengths": lengths, "left": left}
        before = self.as_sources([(brief.before,) for brief in conditions])
        return before | {name: tensor.to(self.words.device) for name, tensor in own.items()}

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        x, lengths = self.embedded_sources(given, self.words)
        before, (of_before,) = self.encoder(x, lengths)
        x = embedding(given["keywords"].T, self.words)
        keyword, (of_keyword,) = self.keyword_encoder(x, given["keyword_lengths"])
        h = self.bridge(torch.cat([of_keyword, of_before], dim=2)).tanh()
        sources, masks = torch.cat([keyword, before]), self.layer_masks(given, len(h))
        return (h, given["left"]), self.decoder.context(sources, LONGEST_KEYWORD + lengths, masks)

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        h, left = state
        needed = (left - torch.arange(len(x), device=x.device)[:, None]).clamp(min=0)
        ran = self.decoder(x + embedding(needed, self.places), lengths, (h,), context)
        return ran._replace(state=(*ran.state, left - len(x)))
