"""The recurrent language model, and how any language model takes up a prompt or a window of text."""

from collections.abc import Sequence

from torch import Tensor

from rnnlg_cuda.core.layers import Stack
from rnnlg_cuda.core.network import Inputs, Tensors
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.core.tokens import Unrolled
from rnnlg_cuda.families.lm.options import LmArchitecture
from rnnlg_cuda.families.lm.scanned import ScanStack
from rnnlg_cuda.text import Ids, Sizes


class LanguageModel(TextGenerator):
    """It is given either tokens to read first, or the state (`state0`, `state1`) that earlier text left."""

    ARCHITECTURE, LANGUAGE_MODEL = LmArchitecture, True

    def __init__(self, sizes: Sizes, architecture: LmArchitecture, layers: int = 1) -> None:
        super().__init__(sizes, architecture, layers)
        self.window = architecture.window

    def blank(self, B: int) -> Tensors:
        """The state before any text."""
        raise NotImplementedError

    def inputs(self, conditions: Sequence[Ids]) -> Inputs:
        return self.as_sources([(prompt,) for prompt in conditions])

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        if "sources" not in inputs:
            state = tuple(inputs[name] for name in ("state0", "state1") if name in inputs)
            return state, (self.layer_masks(inputs, len(state[0])),)
        x, lengths = self.embedded_sources(inputs, self.words)
        context = (self.layer_masks(inputs, len(lengths)),)
        return self.run(
            x, inputs["sources"][:, 0].T, lengths, self.blank(len(lengths)), context
        ).state, context


class RecurrentLm(LanguageModel):
    def __init__(self, sizes: Sizes, architecture: LmArchitecture) -> None:
        super().__init__(sizes, architecture, architecture.layers)
        H, layers, cell = self.hidden, architecture.layers, architecture.cell
        self.decoder = Stack(architecture.kind, H, H, layers) if cell is None else ScanStack(cell, H, layers)

    def blank(self, B: int) -> Tensors:
        return self.decoder.zeros(self.words, B)

    def is_pure(self) -> bool:
        return super().is_pure() and (isinstance(self.decoder, Stack) or not self.decoder.is_the_persons)

    def recurrent_core(self) -> Stack | None:
        return self.decoder if isinstance(self.decoder, Stack) else None

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        return Unrolled(*self.decoder(x, lengths, state, *context))
