"""Lets a compiled search find out which of the tensors that its step reads are frozen, and in which format.

The search sees only tensors, and not the modules that hold them. So `freeze` leaves a mark on each module.
"""

import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.nn.freezing import Freezable
from rnnlg_cuda.ops.frozen import FORMATS

ATTRIBUTE = "_rnnlg_packing"

_marks: "weakref.WeakSet[Packing]" = weakref.WeakSet()
_lock = threading.Lock()
_answers: dict[tuple[int, ...], list[Any]] = {}  # of `packings_of`, as weak references, since the last change
MOST_ANSWERS = 256


class Packing:
    """It follows its module through copies and pickles."""

    def __init__(self, weights: str) -> None:
        self.weights, self.format = weights, FORMATS[weights]

    def __reduce__(self) -> tuple[Any, ...]:
        return Packing, (self.weights,), (self._module(),)

    def __setstate__(self, state: tuple[Any]) -> None:
        self._module = (lambda: None) if state[0] is None else weakref.ref(state[0])
        with _lock:
            _marks.add(self)
            _answers.clear()

    def matrices(self) -> list[Any]:
        module = self._module()
        if module is None or vars(module).get(ATTRIBUTE) is not self:
            return []
        named = module._matrices() if isinstance(module, Freezable) else {}
        return [matrix for matrix, _ in named.values()] or list(module.parameters())


def mark(model: torch.nn.Module, weights: str | None) -> None:
    """None takes the marks away."""
    for module in model.modules():
        vars(module).pop(ATTRIBUTE, None)
        if weights is not None and (isinstance(module, Freezable) or type(module) is torch.nn.Linear):
            packing = vars(module)[ATTRIBUTE] = Packing(weights)
            packing.__setstate__((module,))
    with _lock:
        _answers.clear()


def packings_of(tensors: list[Tensor]) -> list[Packing | None]:
    """A matrix that modules of several formats share gets the widest."""
    key = tuple(map(id, tensors))
    with _lock:
        if key not in _answers:
            if len(_answers) >= MOST_ANSWERS:
                _answers.clear()
            marks = sorted(_marks, key=lambda packing: -packing.format)
            owners = {id(matrix): weakref.ref(packing) for packing in marks for matrix in packing.matrices()}
            _answers[key] = [owners.get(identity) for identity in key]
        return [owner and owner() for owner in _answers[key]]
