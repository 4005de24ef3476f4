"""Finds the program of one of this project's own steps, which needs no Dynamo and no guards."""

import copy
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.decoding import saved_programs
from rnnlg_cuda.decoding.constraints import Tensors
from rnnlg_cuda.decoding.problem import Logits
from rnnlg_cuda.decoding.program import Program
from rnnlg_cuda.decoding.tracing import AsCell, Traced
from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.ops import backends
from rnnlg_cuda.ops.torch_private import lacking
from rnnlg_cuda.scan import trees
from rnnlg_cuda.scan.frontend.step import Probe, Step, is_widened
from rnnlg_cuda.scan.refusal import Refusal
from rnnlg_cuda.scan.sizes import BATCH, SOURCES, Shape

SYMBOLS = {"B": BATCH, "S": SOURCES[0], "R": SOURCES[1]}


class Description(NamedTuple):
    """Axes are a tensor's first few, such as "BS", where S and R are lengths that vary."""

    tensors: list[Tensor]  # that the step holds
    settings: Hashable  # all else that its work depends on
    state_axes: Sequence[str]
    context_axes: Sequence[str]


class Pure:
    """A step that depends on nothing but its arguments and its description."""

    def __call__(self, tokens: Tensor, state: Tensors, *context: Tensor) -> tuple[Logits, Tensors]:
        raise NotImplementedError

    def described(self) -> Description | None:
        """None if it holds a person's own code."""
        raise NotImplementedError


def described_module(module: torch.nn.Module, tensors: list[Tensor]) -> Hashable:
    """Its classes and structure. Its parameters and buffers are added to `tensors`."""
    own = module._parameters | module._buffers
    tensors += [tensor for tensor in own.values() if tensor is not None]
    parts = [
        (name, described_module(part, tensors)) for name, part in module._modules.items() if part is not None
    ]
    return type(module), module.training, *[name for name in own if own[name] is not None], *parts


@lru_cache(256)
def _known(key: Hashable) -> list[Program | str]:
    return []


def pure(
    step: Pure, description: Description, start: Tensor, state: Tensors, context: Tensors
) -> Traced | str:
    """Or why the step is not compiled."""
    own, settings, state_axes, context_axes = description
    arguments, sizes, shapes = [start, start, *state, *context], dict[int, int](), list[Shape]()
    for letters, tensor in zip(["B", "B", *state_axes, *context_axes], arguments, strict=True):
        for letter, size in zip(letters, tensor.shape, strict=False):
            if sizes.setdefault(SYMBOLS[letter], size) != size:
                return "its sources have more lengths than it declares"
        shapes.append((*map(SYMBOLS.__getitem__, letters), *tensor.shape[len(letters) :]))
    tensors, identities = arguments + own, list(map(id, own))
    shapes += [tuple(tensor.shape) for tensor in own]
    device_type = start.device.type
    dtypes, widened = [t.dtype for t in tensors], is_widened(state, torch.is_autocast_enabled(device_type))
    key: Any = (
        type(step),
        settings,
        len(state),
        tuple(shapes),
        tuple(dtypes),
        tuple(map(identities.index, identities)),
        widened,
        backends.is_native(device_type),
    )
    first = 2 + len(state)  # of the context

    def function(given: Sequence[Tensor], _: Probe) -> tuple[list[Tensor], list[Tensor]]:
        double = copy.deepcopy(step, others | dict(zip(identities, given[len(arguments) :], strict=True)))
        logits, new = AsCell(double)(
            given[0], (given[1], tuple(given[2:first])), *given[first : len(arguments)]
        )
        return trees.tensors_in(logits), trees.tensors_in(new)

    if not (known := _known(key)):
        others = _other_tensors(step, own)
        with_rows = range(first, len(arguments))
        known.append(
            _program(
                key,
                Step(function, shapes, dtypes, 1, first - 1, len(arguments), widened, with_rows),
                device_type,
            )
        )
    return (
        known[0] if isinstance(known[0], str) else Traced(known[0], tensors, (), dict(sorted(sizes.items())))
    )


def _other_tensors(step: Pure, own: list[Tensor]) -> dict[int, Any]:
    """Copies of those that only show a shape, by their originals' identity. A trace cannot copy them."""
    copy.deepcopy(step, copies := {id(tensor): tensor for tensor in own})
    return {identity: part.cpu() for identity, part in copies.items() if isinstance(part, Tensor)}


def _program(key: Hashable, step: Step, device_type: str) -> Program | str:
    if missing := lacking("recording"):
        return missing
    try:
        if (program := saved_programs.load(key)) is None:
            saved_programs.save(key, program := Program(step, device_type))
    except (Refusal, BackendError) as refusal:
        return str(refusal)
    return program
