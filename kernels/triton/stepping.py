"""Runs the launches of a stepped schedule, and replays chunks of them as CUDA graphs.

A graph fixes its kernels' arguments. So a step's kernels take only a table on the device and an offset, and
find the call's tensors and sizes in the table. Its first entry counts the steps that graphs have taken.
One set of graphs thus serves any T and any tensors, with nothing copied.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu import choices, trials

CHUNKS = (32, 8, 2, 1)  # steps in a graph
MOST_KEPT = 128  # sets of graphs


class Stepped(NamedTuple):
    key: Hashable  # equal only where `step` makes the same launches
    entries: int  # of the table
    begin: Callable[[Tensor], object]  # fills the table
    step: Callable[[Tensor, int], object]


@dataclass
class _Graphs:
    table: Tensor
    replays: dict[int, Callable[[], object]] = field(default_factory=dict)


_kept: OrderedDict[Hashable, _Graphs | None] = OrderedDict()
_lock = threading.Lock()  # threads that share a stream share its tables


def stream_for_graphs(device: torch.device) -> int | None:
    """None within the caller's own graph, or its warm-up, which needs none of ours."""
    if device.type != "cuda" or trials.capturing(device) or choices.in_a_graph():
        return None
    return torch.cuda.current_stream(device).cuda_stream


@cache
def _side(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured. Nothing ever runs on this one."""
    return torch.cuda.Stream(device, priority=-1)


def capture(work: Callable[[], object], device: torch.device) -> Callable[[], object]:
    with torch.cuda.stream(_side(device)):
        return trials.recorded(work).replay


def _new_table(work: Stepped, device: torch.device) -> Tensor:
    return torch.empty(work.entries, dtype=torch.int64, device=device)


def _chunk(work: Stepped, table: Tensor, steps: int) -> Callable[[], object]:
    def launches() -> None:
        for offset in range(steps):
            work.step(table, offset)
        table[:1].add_(steps)

    return trials.in_new_thread(lambda: capture(launches, table.device), table.device)


def _replayed(work: Stepped, key: Hashable, steps: int, device: torch.device) -> bool:
    """Not at the first call, which compiles and loads the kernels: a capture can do neither."""
    if key not in _kept:
        _kept[key] = None
        if len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
        return False
    _kept.move_to_end(key)
    # Another thread has neither the caller's inference mode nor its memory pool, which the table outlives.
    graphs = _kept[key] = _kept[key] or _Graphs(
        trials.in_new_thread(lambda: _new_table(work, device), device)
    )
    work.begin(graphs.table)
    for size in CHUNKS:
        times, steps = divmod(steps, size)
        if times and size not in graphs.replays:
            graphs.replays[size] = _chunk(work, graphs.table, size)
        for _ in range(times):
            graphs.replays[size]()
    return True


def run(work: Stepped, steps: int, device: torch.device) -> None:
    """The device must be the current one."""
    if (stream := stream_for_graphs(device)) is not None:
        with _lock:
            if _replayed(work, (work.key, device, stream), steps, device):
                return
    table = _new_table(work, device)
    work.begin(table)
    for offset in range(steps):
        work.step(table, offset)
