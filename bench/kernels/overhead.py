"""The host's time round a single-launch kernel, forward and backward, with the launch itself left out.

    python -m bench.kernels.overhead

It needs no GPU: the GPU back end runs on tiny CPU tensors, so that PyTorch's own calls take no time beyond
their dispatch. On a card each of those calls is also a launch, and costs more.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from rnnlg_cuda import nn
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.gpu import choices
from rnnlg_cuda.ops import backends, first_use, plans

T, B, H, D = 2, 2, 4, 3
ROUNDS, CALLS = 200, 25


class _Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


@contextmanager
def gpu_back_end(setting: str) -> Iterator[None]:
    """On CPU tensors, with every kernel taken as checked."""
    with (
        mock.patch.dict(backends.PACKAGES, cpu=gpu.__name__),
        mock.patch.object(gpu, "problem", lambda: None),
        mock.patch.object(first_use, "fault", lambda *_, **__: None),
        mock.patch.object(choices, "setting", lambda: setting),
        mock.patch.object(plans, "_plans", {}),
        backends.use_backend("fused"),
    ):
        yield


def runs() -> dict[str, Callable[[], object]]:
    """Each takes the gradients of the input and of all parameters."""
    x, seed = torch.zeros(T, B, H, requires_grad=True), torch.zeros(T, B, H)
    d0, lengths = torch.zeros(B, D), torch.full((B,), T)
    lstm, sclstm = nn.LSTM(H, H), nn.SCLSTM(H, H, D)
    of_lstm, of_sclstm = [x, *lstm.parameters()], [x, *sclstm.parameters()]
    cell, h = nn.Scan(torch.nn.GRUCell(H, H)), torch.zeros(B, H)
    of_cell, average = [x, *cell.parameters()], nn.Scan(lambda x, h: 0.5 * h + x.tanh())
    return {
        "an empty autograd.Function": lambda: torch.autograd.grad(_Empty.apply(x), x, seed),
        "LSTM": lambda: torch.autograd.grad(lstm(x, lengths=lengths)[0], of_lstm, seed),
        "SC-LSTM": lambda: torch.autograd.grad(sclstm(x, d0, lengths)[0], of_sclstm, seed),
        "Scan, with no product": lambda: torch.autograd.grad(average(x, h)[0], x, seed),
        "Scan of a GRUCell": lambda: torch.autograd.grad(cell(x, h)[0], of_cell, seed),
    }


def microseconds() -> dict[str, float]:
    """The median of rounds in which the contenders take turns."""

    def timed(run: Callable[[], object]) -> float:
        started = time.perf_counter()
        for _ in range(CALLS):
            run()
        return 1e6 * (time.perf_counter() - started) / CALLS

    card: dict[str, Any] = {"shared_limit": lambda device: 227 * 1024, "has_clusters": lambda device: True}
    with (
        gpu_back_end("fixed"),
        mock.patch.multiple(launch, submit=lambda *_: None, **card),
        mock.patch("rnnlg_cuda.kernels.triton.generated.launch", lambda *_: None),
    ):
        contenders = runs()
        rounds = [{name: timed(run) for name, run in contenders.items()} for _ in range(ROUNDS)]
    return {name: sorted(one[name] for one in rounds)[ROUNDS // 2] for name in contenders}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, figure in microseconds().items():
        print(f"{name}: {figure:.0f} µs")
