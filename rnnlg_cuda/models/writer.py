"""What the sentence generators share: embed the words, run a recurrent core, and predict the next word."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import ops
from rnnlg_cuda.models.acts import Acts, Sizes
from rnnlg_cuda.models.network import Batch, Losses, Network, embedding_table
from rnnlg_cuda.ops.linear import linear
from rnnlg_cuda.options import Architecture

Tensors = tuple[Tensor, ...]  # each with one row for each sentence


class Ran(NamedTuple):
    y: Tensor  # (T,B,H)
    state: Tensors
    trace: Tensor | None  # (T,B,·): the gates or attention weights, when whole sentences are run


class Writer(Network):
    """A subclass gives `start` and `run`, which serve both training and decoding."""

    def __init__(self, sizes: Sizes, architecture: Architecture) -> None:
        super().__init__(sizes, architecture)
        self.types = embedding_table(sizes.types + 1, self.hidden)
        self.types.data[0] = 0  # an unseen act type says nothing
        self.output = torch.nn.Linear(self.hidden, sizes.vocabulary)

    def start(self, acts: Acts) -> tuple[Tensors, Tensors]:
        """The state before the first word, and the context: what stays the same at every step."""
        raise NotImplementedError

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        """Runs the core over x (T,B,H), the embedded `words`. In decoding there are no `lengths`."""
        raise NotImplementedError

    def extra_cost(self, batch: Batch, ran: Ran) -> Tensor | None:
        return None

    def zero_state(self, acts: Acts) -> Tensors:
        return (self.words.new_zeros(len(acts["type"]), self.hidden),) * 2

    def read(self, batch: Batch, mask: Tensor | None = None) -> Ran:
        x = embedding(batch.words, self.words)
        return self.run(x if mask is None else x * mask, batch.words, batch.lengths, *self.start(batch.acts))

    def losses(self, batch: Batch, masks: Tensor | None) -> Losses:
        ran = self.read(batch, None if masks is None else masks[0])
        y = ran.y if masks is None else ran.y * masks[1]
        nll = ops.output_loss(y, self.output.weight, self.output.bias, batch.targets).sum(dim=0)
        return Losses(nll, self.extra_cost(batch, ran))

    def step(self, words: Tensor, state: Tensors, *context: Tensor) -> tuple[Tensor, Tensors]:
        """The logits of the next word, for `decoding`."""
        words = words[None]
        ran = self.run(embedding(words, self.words), words, None, state, context)
        return linear(ran.y[0], self.output), ran.state
