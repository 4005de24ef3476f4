"""What the training loop minimises, and the ordinary choice: the examples' negative log likelihood."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from rnnlg_cuda.core.dataset import Dataset, spans
from rnnlg_cuda.core.network import Losses

LossFunction = Callable[[Any], Losses]  # of a batch
Plan = list[tuple[np.ndarray, tuple[int, ...]]]  # each batch's rows, and its longest lengths

POOL_BATCHES = 50  # rows are sorted by length within pools of this many batches
# A batch is divided if, padded, its rows are longer than this and than so many times the mean.
LONG, TIMES_THE_MEAN = 256, 4


class Objective(Protocol):
    steps: int
    """Updates in an epoch."""
    repeatable: bool
    """Whether `loss` reads the same tensors in every epoch, as a CUDA graph needs."""
    together: int
    """A batch's rows come in runs of this many, which processes cannot share."""
    figure: str
    """The name of what `validate` returns."""
    row_size: float | None
    """Over this, a row's mean cost is in the unit of `figure`. None if the two do not compare."""

    def plan(self, rng: np.random.Generator) -> Plan:
        """An epoch's batches."""

    def real_tokens(self, rows: np.ndarray) -> int | None:
        """How many of these rows' targets are not padding, where it helps to know."""

    def loss(self, rows: Tensor, *shape: int, real_tokens: int | None = None) -> Tensor:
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
    repeatable, together = True, 1

    def __init__(self, losses: LossFunction, train: Dataset, valid: Dataset, batch_size: int) -> None:
        self.losses, self.train, self.valid, self.batch_size = losses, train, valid, batch_size
        self.steps, self.figure = math.ceil(len(train) / batch_size), f"nats a {train.UNIT}"
        self.row_size: float | None = float(train.host_lengths.mean())

    def plan(self, rng: np.random.Generator) -> Plan:
        batches = batches_by_length(self.train.host_lengths, self.batch_size, rng)
        sizes = self.train.sizes
        steps = self.batch_size * max(LONG, TIMES_THE_MEAN * sizes.mean())
        plan = []
        for rows in batches:
            if len(rows) * sizes[rows].max() <= steps:
                plan.append(rows)
            else:
                rows = rows[np.argsort(sizes[rows], kind="stable")]
                plan += [rows[span] for span in spans(sizes[rows].tolist(), len(rows), steps)]
        return [(rows, self.train.shape(rows)) for rows in plan]

    def real_tokens(self, rows: np.ndarray) -> int | None:
        return self.train.real_tokens(rows)

    def loss(self, rows: Tensor, *shape: int, real_tokens: int | None = None) -> Tensor:
        nll, extra, _ = self.losses(self.train.batch(rows, *shape, real_tokens=real_tokens))
        return (nll if extra is None else nll + extra).mean()

    def validate(self) -> float:
        return float(self.valid.nll(self.losses).sum() / self.valid.host_lengths.sum())
