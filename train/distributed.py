"""Training in several processes. Each takes its rows of every batch, so the update is that of one process."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from rnnlg_cuda import InputError
from train import processes
from train.objectives import Objective

T = TypeVar("T")


def _join() -> None:
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")


def leave() -> None:
    if processes.count() > 1 and dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def from_leader(work: Callable[[], T]) -> T:
    """The leader does the work and all get its result, so no disk is shared. If it fails, all stop."""
    if processes.count() == 1:
        return work()
    _join()
    sent: list[Any] = [False, None]
    try:
        if processes.is_leader():
            sent = [True, work()]
    finally:
        dist.broadcast_object_list(sent, device=torch.device("cpu"))
    if not sent[0]:
        raise SystemExit(0)  # the leader reports the cause, and its status is the job's
    return sent[1]


def check_same(digest: str) -> None:
    if from_leader(lambda: digest) != digest:
        raise InputError(f"process {processes.rank()} read other data than process 0 did")


class _Cost(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, objective: Objective) -> None:
        super().__init__()
        self.network, self.objective = network, objective

    def forward(self, rows: Tensor, *shape: int) -> Tensor:
        return self.objective.loss(rows, *shape)


class SharedStep:
    def __init__(self, network: torch.nn.Module, objective: Objective) -> None:
        _join()
        self._together, self._parameters = objective.together, list(network.parameters())
        if self._parameters[0].is_cuda:
            torch.cuda.set_device(self._parameters[0].device)
        self._cost = DistributedDataParallel(_Cost(network, objective), broadcast_buffers=False)

    def gradients(self, rows: Tensor, *shape: int) -> tuple[Tensor, Sequence[Tensor]]:
        """DDP averages over processes, so each one's mean cost is weighted by its share of the batch. One
        that has no rows of a short batch still has to take part, with a weight of zero."""
        runs, count = rows.view(-1, self._together), processes.count()
        own = runs[processes.rank() :: count]
        self._cost.zero_grad()
        loss = self._cost((own if len(own) else runs[:1]).flatten(), *shape) * (count * len(own) / len(runs))
        loss.backward()
        return loss, [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def mean(self, total: Tensor) -> float:
        dist.all_reduce(total)
        return total.item() / processes.count()
