"""Finds the program of a person's step. Dynamo traces it, and its guards say when that trace still holds."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import Tensors
from rnnlg_cuda.decoding.outline import outline
from rnnlg_cuda.decoding.problem import Step
from rnnlg_cuda.decoding.program import BY_THE_BATCH, Program
from rnnlg_cuda.scan.arguments import Arguments, describe
from rnnlg_cuda.scan.compiler import RESTLESS, Compiler
from rnnlg_cuda.scan.sizes import BATCH, Values

# A step is traced for so many hypotheses, whatever the search has. Dynamo would take a single one as fixed.
ROWS, MANY_ROWS = 29, 4099


class Traced(NamedTuple):
    """As `Program.bound` takes them."""

    program: Program
    tensors: list[Tensor]
    numbers: Sequence[Any]
    sizes: Values


class AsCell:
    """A step in the form that `Program` expects."""

    def __init__(self, step: Step) -> None:
        self.step = step

    def __call__(self, tokens: Tensor, state: tuple[Tensor, Tensors], *context: Tensor) -> Any:
        logits, new = self.step(tokens, state[1], *context)
        return logits, (state[0], tuple(new))


class _Compiler(Compiler):
    KERNEL = Program


@lru_cache(256)
def _compiler(kind: Hashable) -> Compiler:
    return _Compiler()


def _kind_of(step: Callable[..., Any]) -> Any:
    """What stays the same when a closure, a bound method or a partial is made afresh."""
    if isinstance(step, partial):
        return _kind_of(step.func)
    return getattr(step, "__code__", type(step)), type(getattr(step, "__self__", None))


@lru_cache(256)
def _refusals(key: Hashable) -> list[str]:
    return []


@lru_cache(1024)
def _stand_ins(
    rows: tuple[tuple[torch.Size, torch.dtype], ...], states: int, least: int, device: torch.device
) -> Arguments:
    """A step's arguments, with no memory behind them. Their number of rows is no other size of theirs."""
    taken = {size for shape, _ in rows for size in shape}
    N = next(size for size in count(least) if size not in taken)
    x, tokens, *others = (
        torch.zeros((), dtype=dtype, device=device).expand(N, *shape)
        for shape, dtype in (*[((), torch.int64)] * 2, *rows)
    )
    return describe(None, x[None], (tokens, tuple(others[:states])), tuple(others[states:]), 0, 1)


_ignores_the_count: WeakKeyDictionary[Program, bool] = WeakKeyDictionary()


def traced(step: Step, start: Tensor, state: Tensors, context: Tensors) -> Traced | str:
    """Or why the step is not compiled."""
    compiler, cell, autocast = (
        _compiler(_kind_of(step)),
        AsCell(step),
        torch.is_autocast_enabled(start.device.type),
    )
    rows = tuple([(tensor.shape[1:], tensor.dtype) for tensor in (*state, *context)])

    def find(least: int) -> Any:
        given = _stand_ins(rows, len(state), least, start.device)
        given = given._replace(scope=given.scope | {"cell": cell})
        found = compiler.find(given, autocast)
        if isinstance(found, str) and found != str(RESTLESS):
            # After a refusal the compiler pauses, even for other steps of this code. Each gets one try.
            key = outline(step), least, start.device, *[(len(shape), dtype) for shape, dtype in rows]
            if not (refusals := _refusals(key)):
                if not isinstance(found := compiler.find(given, autocast, patient=True), str):
                    return found
                refusals.append(found)
            return refusals[0]
        return found

    if isinstance(found := find(ROWS), str):
        return found
    if found.overwrites:
        return "it sets attributes. To compile it, keep what changes in the state"
    if found.kernel not in _ignores_the_count:
        other = find(MANY_ROWS)
        same = not isinstance(other, str) and other.kernel is found.kernel
        _ignores_the_count[found.kernel] = same and list(other.numbers) == list(found.numbers)
    if not _ignores_the_count[found.kernel]:
        return BY_THE_BATCH
    own = [start, start, *state, *context]
    sizes = {**found.sizes, BATCH: start.shape[0]}
    return Traced(found.kernel, own + found.tensors[len(own) :], found.numbers, sizes)
