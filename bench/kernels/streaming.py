"""One step of a frozen `Scan` at B = 1, as a stream takes it, against calling the cell.

Every call checks the guards. A note gives the median time of the first step at each new batch size.
"""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from bench.measure import OURS, Case, Planned, seconds
from rnnlg_cuda import cells, freeze, nn
from rnnlg_cuda.nn.scan import initial_state
from rnnlg_cuda.scan.trees import tensors_in, with_tensors

CELL = "the cell"
SHAPES = [
    ("LayerNormLSTM", 128),
    ("MogrifierLSTM", 128),
    ("LayerNormGRU", 128),
    ("LayerNormLSTM", 16),
    ("LSTMCell", 64),
    ("GRUCell", 64),
    ("RNNCell", 16),
]


def _arguments(cell: Any, B: int, H: int, device: torch.device) -> tuple[torch.Tensor, Any]:
    x = torch.randn(1, B, H, device=device)
    zeros = initial_state(cell, x[0])
    return x, with_tensors(zeros, map(torch.rand_like, tensors_in(zeros)))


@torch.no_grad()
def _new_batch_ms(layer: nn.Scan, H: int, device: torch.device) -> float:
    layer(*_arguments(layer.cell, 2, H, device))  # a batch of one is traced apart from all others
    calls = [partial(layer, *_arguments(layer.cell, B, H, device)) for B in range(3, 12)]
    return round(1e3 * statistics.median(seconds(call, device) for call in calls), 3)


def case(device: torch.device, name: str, H: int) -> Case:
    torch.manual_seed(0)
    cell = getattr(cells if name in cells.__all__ else torch.nn, name)(H, H).to(device)
    layer, (x, state) = freeze(nn.Scan(cell)), _arguments(cell, 1, H, device)
    row = x[0]
    return Case(
        "streaming",
        {"cell": name, "B": 1, "H": H},
        {OURS: lambda: layer(x, state)[1], CELL: lambda: cell(row, state)},
        agree=lambda ours, theirs: all(
            map(partial(torch.allclose, atol=1e-5), tensors_in(ours), tensors_in(theirs))
        ),
        steps=1,
        memory=False,
        gradients=False,
        rounds=15,
        notes={"new_batch_ms": lambda: _new_batch_ms(freeze(nn.Scan(cell)), H, device)},
    )


def cases(device: torch.device) -> Iterator[Planned]:
    for name, H in SHAPES:
        yield partial(case, device, name, H)
