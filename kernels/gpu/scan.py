"""Hands a compiled cell's call to one of its schedules. `scan/schedules.py` lists them."""

from collections.abc import Sequence
from functools import lru_cache

from torch import Tensor

from rnnlg_cuda.kernels.gpu import choices
from rnnlg_cuda.kernels.signatures.scan import Call, Layout
from rnnlg_cuda.kernels.signatures.schedules import Maybe, Situation, kept_width

OWN_PRODUCTS = False
TOO_LARGE = "each row would add up its own gradient of a very large table"  # if none can serve


def workspace_size(layout: Layout, T: int, B: int) -> int:
    return T * B * kept_width(layout)


@lru_cache(maxsize=1024)
def _ranked(layout: Layout, situation: Situation, setting: str) -> list[str]:
    ranks = {name: schedule.rank(layout, situation) for name, schedule in layout.schedules.items()}
    return sorted(
        (name for name in ranks if ranks[name] is not None), key=lambda name: (name != setting, ranks[name])
    )


def ranked(layout: Layout, situation: Situation) -> list[str]:
    """The schedules that can serve, with the one that is pinned or usually best first."""
    return _ranked(layout, situation, choices.setting())


def forward(layout: Layout, call: Call, workspace: Tensor | None) -> list[Tensor]:
    return layout.schedules[call.schedule].forward(layout, call, workspace)


def backward(layout: Layout, call: Call, workspace: Tensor, grads: Maybe, needs: Sequence[bool]) -> Maybe:
    return layout.schedules[call.schedule].backward(layout, call, workspace, grads, needs)
