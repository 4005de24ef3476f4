"""The one training loop."""

import math
from collections.abc import Hashable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.core.dataset import bucketed
from rnnlg_cuda.core.network import Network
from rnnlg_cuda.graphs import Replayer, Work
from rnnlg_cuda.ops.adamw import AdamW
from train import processes
from train.engine.distributed import SharedGradients, add_up, own_rows
from train.engine.objectives import Objective

WARM_UP = 0.3
FILLS = 8  # a graph's count of real tokens is rounded up to a multiple of its batch's size over this


def one_cycle(peak: float, progress: float) -> float:
    """Half a cosine up from a 25th of the peak, and half a cosine down to zero."""
    if progress < WARM_UP:
        return peak * (1 - 0.96 * (1 + math.cos(math.pi * progress / WARM_UP)) / 2)
    return peak * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


class Trainer:
    """An epoch depends only on the weights, the optimiser's state, the seed and its number, so a run
    resumes exactly. The device is asked for one number an epoch, its mean cost.

    With `graphs`, a whole step (gathering the batch, forward, backward and the update) is a CUDA graph,
    one for each bucket of lengths and of real tokens, and each batch size. The host only supplies the
    batch's rows and the rate. Among several processes the update is a second graph, after the exchange.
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
        self._total = network.progress.new_zeros(())
        self._shared = SharedGradients(self.optimiser.parameters) if processes.count() > 1 else None
        self._replayer = Replayer(network.device) if graphs and objective.repeatable else None

    def epoch(self, number: int, seed: tuple[int, ...]) -> float:
        rng = np.random.default_rng([*seed, number])
        torch.manual_seed(int(rng.integers(2**63)) + processes.rank())
        plan = self.objective.plan(rng)
        own, shares = zip(*(own_rows(rows, self.objective.together) for rows, _ in plan), strict=True)
        order = torch.from_numpy(np.concatenate(own)).to(self._total.device)
        self._total.zero_()
        self.network.train()
        for index, rows in enumerate(order.split(list(map(len, own)))):
            progress = (number + index / len(plan)) / self.epochs
            self.optimiser.rate.fill_(one_cycle(self.peak_rate, progress))
            self.network.progress.fill_(progress)
            shape, real, share = plan[index][1], self.objective.real_tokens(own[index]), shares[index]
            if self._replayer:
                (rows,), shape = self._replayer.fixed(len(rows), [rows]), tuple(map(bucketed, shape))
                real = real and real + -real % math.ceil(len(rows) * shape[0] / FILLS)
            self._run((len(rows), shape, real, share), partial(self._step, rows, shape, real, share))
            if self._shared:
                add_up(self._shared.flat)
                self._run("update", partial(self.optimiser.step, self._shared.parts))
        self.network.eval()
        add_up(self._total)
        return self._total.item() / len(plan)

    def status(self, cost: float, figure: float) -> str:
        """An epoch's cost, with any penalties, and its validation figure, in one unit."""
        size = self.objective.row_size
        training = f"training {cost / size:.4f}, " if size else ""
        return f"{training}validation {figure:.4f} {self.objective.figure}"

    def _run(self, key: Hashable, work: Work) -> None:
        if self._replayer:
            self._replayer.run(key, work)
        else:
            work()

    def _step(self, rows: Tensor, shape: tuple[int, ...], real_tokens: int | None, share: float) -> None:
        loss = self.objective.loss(rows, *shape, real_tokens=real_tokens)
        with torch.autocast(rows.device.type, enabled=False):  # backward keeps the dtypes that forward chose
            gradients = torch.autograd.grad(loss, self.optimiser.parameters, materialize_grads=True)
        if self._shared:
            self._shared.fill(gradients, share)
        else:
            self.optimiser.step(gradients)
        self._total.add_(loss.detach(), alpha=share)
