"""The one training loop."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.graphs import Replayer
from rnnlg_cuda.models.network import Network
from rnnlg_cuda.models.sentences import bucketed
from rnnlg_cuda.ops.adamw import AdamW
from train import processes
from train.distributed import SharedStep
from train.objectives import Objective

WARM_UP = 0.3


def one_cycle(peak: float, progress: float) -> float:
    """Half a cosine up from a 25th of the peak, and half a cosine down to zero."""
    if progress < WARM_UP:
        return peak * (1 - 0.96 * (1 + math.cos(math.pi * progress / WARM_UP)) / 2)
    return peak * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


class Trainer:
    """An epoch depends only on the weights, the optimiser's state, the seed and its number, so a run
    resumes exactly. The device is asked for one number an epoch, its mean cost.

    With `graphs`, a whole step (gathering the batch, forward, backward and the update) is a CUDA graph,
    one for each length bucket and batch size. The host only supplies the batch's rows and the rate.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        epochs: int,
        peak_rate: float,
        weight_decay: float,
        graphs: bool,
    ) -> None:
        self.network, self.objective, self.epochs, self.peak_rate = network, objective, epochs, peak_rate
        self.optimiser = AdamW(list(network.parameters()), weight_decay)
        self._total = network.words.new_zeros(())
        self._shared = SharedStep(network, objective) if processes.count() > 1 else None
        graphs = graphs and objective.repeatable and not self._shared
        self._replayer = Replayer(network.words.device) if graphs else None
        self._fixed_rows: dict[int, Tensor] = {}

    def epoch(self, number: int, seed: tuple[int, ...]) -> float:
        rng = np.random.default_rng([*seed, number])
        torch.manual_seed(int(rng.integers(2**63)) + processes.rank())
        plan = self.objective.plan(rng)
        order = torch.from_numpy(np.concatenate([rows for rows, _ in plan])).to(self._total.device)
        self._total.zero_()
        self.network.train()
        for index, (rows, (_, shape)) in enumerate(
            zip(order.split([len(r) for r, _ in plan]), plan, strict=True)
        ):
            progress = (number + index / len(plan)) / self.epochs
            self.optimiser.rate.fill_(one_cycle(self.peak_rate, progress))
            self.network.progress.fill_(progress)
            if self._replayer is None:
                self._step(rows, *shape)
                continue
            if len(rows) not in self._fixed_rows:
                self._fixed_rows[len(rows)] = torch.empty_like(rows)
            fixed, shape = self._fixed_rows[len(rows)].copy_(rows), tuple(map(bucketed, shape))
            self._replayer.run((len(rows), shape), partial(self._step, fixed, *shape))
        self.network.eval()
        return (self._shared.mean(self._total) if self._shared else self._total.item()) / len(plan)

    def _step(self, rows: Tensor, *shape: int) -> None:
        if self._shared:
            loss, gradients = self._shared.gradients(rows, *shape)
        else:
            loss = self.objective.loss(rows, *shape)
            gradients = torch.autograd.grad(loss, self.optimiser.parameters)
        self.optimiser.step(gradients)
        self._total += loss.detach()
