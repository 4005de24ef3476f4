"""A fused model on a machine where the CPU kernels cannot be had, against the torch.nn model that it was."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from bench.measure import OURS, Case, Planned, on, with_gradients
from rnnlg_cuda import fuse
from rnnlg_cuda.ops import backends, plans

WORK = "no kernels"
CAUSE = "the benchmark acts as if there were no compiler"


def case(kind: str, T: int, B: int, H: int, packed: bool) -> Case:
    torch.manual_seed(0)
    theirs = getattr(torch.nn, kind)(H, H)
    ours = fuse(deepcopy(theirs))
    x, lengths = torch.randn(T, B, H, requires_grad=True), torch.randint(1, T + 1, (B,))

    def forward(layer: torch.nn.Module) -> Tensor:
        return (
            layer(pack_padded_sequence(x, lengths, enforce_sorted=False))[0].data if packed else layer(x)[0]
        )

    mine, other = (with_gradients(partial(forward, m), [x, *m.parameters()]) for m in (ours, theirs))

    own_plans: dict[Any, Any] = {}  # other cases of these shapes have kernels

    def without_kernels() -> Any:
        with (
            mock.patch.object(backends, "problem", lambda _: CAUSE),
            mock.patch.object(plans, "_plans", own_plans),
        ):
            return mine()

    shape = {"layer": kind, "T": T, "B": B, "H": H, "rows": "packed" if packed else "padded"}
    return Case(WORK, shape, {OURS: on("auto", without_kernels), "torch.nn": other}, memory=False)


def cases(device: torch.device) -> Iterator[Planned]:
    for kind in ("LSTM", "GRU") if device.type == "cpu" else ():
        for packed in (False, True):
            yield partial(case, kind, 20, 64, 128, packed)
