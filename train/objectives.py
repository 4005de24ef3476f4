"""What the training loop minimises, and the ordinary choice: the sentences' negative log likelihood."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from rnnlg_cuda.models.network import Batch, Losses
from rnnlg_cuda.models.sentences import Sentences

LossFunction = Callable[[Batch], Losses]

POOL_BATCHES = 50  # rows are sorted by length within pools of this many batches


class Objective(Protocol):
    steps: int
    """Updates in an epoch."""
    repeatable: bool
    """Whether `loss` reads the same tensors in every epoch, as a CUDA graph needs."""
    figure: str
    """The name of what `validate` returns."""

    def plan(self, rng: np.random.Generator) -> list[tuple[np.ndarray, int]]:
        """An epoch's batches: the rows of each, and its longest length."""

    def loss(self, rows: Tensor, T: int) -> Tensor:
        """One batch's mean cost. It must not wait for the device."""

    def validate(self) -> float:
        """A figure on held-out data; lower is better."""


def batches_by_length(lengths: np.ndarray, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffled batches of rows of like length."""
    order, pool = rng.permutation(len(lengths)), size * POOL_BATCHES
    order = order[np.lexsort((lengths[order], np.arange(len(order)) // pool))]
    batches: Sequence[np.ndarray] = np.split(order, range(size, len(order), size))
    return [batches[index] for index in rng.permutation(len(batches))]


class Likelihood:
    repeatable, figure = True, "nats a token"

    def __init__(self, losses: LossFunction, train: Sentences, valid: Sentences, batch_size: int) -> None:
        self.losses, self.train, self.valid, self.batch_size = losses, train, valid, batch_size
        self.steps = math.ceil(len(train) / batch_size)

    def plan(self, rng: np.random.Generator) -> list[tuple[np.ndarray, int]]:
        lengths = self.train.host_lengths
        return [(rows, int(lengths[rows[-1]])) for rows in batches_by_length(lengths, self.batch_size, rng)]

    def loss(self, rows: Tensor, T: int) -> Tensor:
        nll, extra = self.losses(self.train.batch(rows, T))
        return (nll if extra is None else nll + extra).mean()

    def validate(self) -> float:
        return float(self.valid.nll(self.losses).sum() / self.valid.host_lengths.sum())
