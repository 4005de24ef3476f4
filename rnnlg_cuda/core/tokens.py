"""Networks with a word table. The generators among them embed words, run a core, and predict the next."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

from rnnlg_cuda import ops
from rnnlg_cuda.core.network import (
    EMBEDDING_SPREAD,
    Inputs,
    Losses,
    Network,
    Tensors,
    dropped,
    embedding_table,
)
from rnnlg_cuda.decoding.problem import Logits
from rnnlg_cuda.nn.freezing import Freezable, Matrices
from rnnlg_cuda.ops.frozen import Layout
from rnnlg_cuda.ops.linear import linear
from rnnlg_cuda.options import Architecture
from rnnlg_cuda.text import Sizes


class Batch(NamedTuple):
    words: Tensor  # (T,B): the boundary token, then the sentence
    targets: Tensor  # (T,B): the sentence, then the boundary token, then -1
    lengths: Tensor  # (B)
    inputs: Inputs
    real_tokens: int | None = None  # on a GPU, at least the sum of the lengths


class Unrolled(NamedTuple):
    y: Tensor  # (T,B,H)
    state: Tensors
    trace: Tensor | None = None  # (T,B,·): the gates or attention weights, when whole sentences are run


class TokenNetwork(Network):
    SPREAD: ClassVar[float] = EMBEDDING_SPREAD
    REVERSED: ClassVar[bool] = False  # whether it reads sentences from the end
    RAGGED: ClassVar[tuple[str, ...]] = ()  # the inputs whose last dimension may be padded with zeros

    def __init__(self, sizes: Sizes, architecture: Architecture) -> None:
        super().__init__(sizes, architecture)
        self.words = embedding_table(sizes.vocabulary, self.hidden, self.SPREAD)

    def inputs(self, conditions: Sequence[Any]) -> Inputs:
        """Conditions as tensors on this network's device."""
        raise NotImplementedError

    def masks(self, batch: Batch) -> Inputs:
        """Dropout on the embeddings and on the outputs, each (T,B,H)."""
        return dict(zip(("mask_x", "mask_y"), self.mask(2, *batch.words.shape), strict=True))

    def with_noise(self, batch: Batch) -> Batch:
        if not self.training or not self.dropout:
            return batch
        return batch._replace(inputs=batch.inputs | self.masks(batch))


class TokenGenerator(Freezable, TokenNetwork):
    """A subclass gives `start` and `run`, which serve both training and decoding."""

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        """The state before the first word, and the context: what stays the same at every step."""
        raise NotImplementedError

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        """Runs the core over x (T,B,H), the embedded `words`. In decoding there are no `lengths`."""
        raise NotImplementedError

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """The weight (V,H) and bias (V)."""
        raise NotImplementedError

    def _matrices(self) -> Matrices:
        return {"weight": (self.output_layer()[0], Layout())}

    def search_inputs(self, conditions: Sequence[Any]) -> Inputs:
        """As `start_search` takes them."""
        return self.inputs(conditions)

    def start_search(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        """The state and the context as `step` takes them."""
        return self.start(inputs)

    def state_axes(self) -> Sequence[str]:
        """The first axes of each tensor of that state, such as "BS", where S and R are lengths that vary from
        one search to the next. Tensors that are left out at the end have only B."""
        return ()

    def context_axes(self) -> Sequence[str]:
        """The same for the context."""
        return ()

    def is_pure(self) -> bool:
        """Whether `step` runs only this project's code, so that compiling it needs no guards."""
        return type(self).__module__.startswith("rnnlg_cuda.")

    def latents(self, seeds: Sequence[int]) -> Inputs:
        """What `start` needs in decoding besides `inputs`, drawn with a seed for each row."""
        return {}

    def extra_cost(self, batch: Batch, unrolled: Unrolled) -> Tensor | None:
        return None

    def read(self, batch: Batch, start: tuple[Tensors, Tensors] | None = None) -> Unrolled:
        x = dropped(embedding(batch.words, self.words), batch.inputs, "mask_x")
        return self.run(x, batch.words, batch.lengths, *(start or self.start(batch.inputs)))

    def nll(self, batch: Batch, unrolled: Unrolled) -> Tensor:
        y = dropped(unrolled.y, batch.inputs, "mask_y")
        if self._frozen is None or self._frozen.weights == "float32":
            losses = ops.output_loss(y, *self.output_layer(), batch.targets, real_tokens=batch.real_tokens)
            return losses.sum(dim=0)
        # With the narrow output layer that decoding uses, and a step's logits at a time.
        steps = zip(map(self.logits, y), batch.targets, strict=True)
        return torch.stack([cross_entropy(*step, reduction="none", ignore_index=-1) for step in steps]).sum(
            dim=0
        )

    def logits(self, y: Tensor) -> Tensor:
        """Under autocast too, they have the weights' dtype."""
        return linear(y, *self.output_layer(), self._frozen).to(self.words.dtype)

    def losses(self, batch: Batch) -> Losses:
        unrolled = self.read(batch)
        return Losses(self.nll(batch, unrolled), self.extra_cost(batch, unrolled), unrolled.state)

    def step(self, words: Tensor, state: Tensors, *context: Tensor) -> tuple[Logits, Tensors]:
        """The logits of the next word, for `decoding`."""
        words = words[None]
        unrolled = self.run(embedding(words, self.words), words, None, state, context)
        return self.logits(unrolled.y[0]), unrolled.state
