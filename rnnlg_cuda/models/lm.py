"""The recurrent language model, and how any language model takes up a prompt or a window of text."""

from collections.abc import Sequence

from torch import Tensor

from rnnlg_cuda.models.layers import Stack
from rnnlg_cuda.models.network import Given, Tensors
from rnnlg_cuda.models.texts import TextWriter
from rnnlg_cuda.models.writer import Ran
from rnnlg_cuda.options import LmLayout
from rnnlg_cuda.text import Ids, Sizes


class LanguageModel(TextWriter):
    """It is given either tokens to read first, or the state (`state0`, `state1`) that earlier text left."""

    FAMILY, LAYOUT = "lm", LmLayout

    def __init__(self, sizes: Sizes, layout: LmLayout, layers: int = 1) -> None:
        super().__init__(sizes, layout, layers)
        self.window = layout.window

    def blank(self, B: int) -> Tensors:
        """The state before any text."""
        raise NotImplementedError

    def given(self, conditions: Sequence[Ids]) -> Given:
        return self.as_sources([(prompt,) for prompt in conditions])

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        if "sources" not in given:
            state = tuple(given[name] for name in ("state0", "state1") if name in given)
            return state, (self.layer_masks(given, len(state[0])),)
        x, lengths = self.embedded_sources(given, self.words)
        context = (self.layer_masks(given, len(lengths)),)
        return self.run(
            x, given["sources"][:, 0].T, lengths, self.blank(len(lengths)), context
        ).state, context


class RecurrentLm(LanguageModel):
    def __init__(self, sizes: Sizes, layout: LmLayout) -> None:
        super().__init__(sizes, layout, layout.layers)
        self.decoder = Stack(layout.kind, self.hidden, self.hidden, layout.layers)

    def blank(self, B: int) -> Tensors:
        return self.decoder.zeros(self.words, B)

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        return Ran(*self.decoder(x, lengths, state, *context))
