"""Runs the built step beside the cell itself. Both start each step from the same state, so that rounding does
not build up."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.errors import ExportError
from rnnlg_cuda.exporting.draws import drawing_as_exported
from rnnlg_cuda.exporting.example import Example
from rnnlg_cuda.exporting.library import Stream
from rnnlg_cuda.exporting.model import Model, Port, Status
from rnnlg_cuda.ops.backends import use_backend
from rnnlg_cuda.scan import loop, trees
from rnnlg_cuda.scan.frontend.step import as_floats
from rnnlg_cuda.scan.sizes import Values, concrete

STEPS = 8  # at each length
EXCUSED = 2  # of those steps, since rounding can take a value across a threshold


def difference(example: Example, stream: Stream) -> float:
    """The error's norm over the result's, for the worst tensor."""
    model, random = stream.model, torch.Generator().manual_seed(0)
    shorter = model.sizes | {s: (each.least + each.most) // 2 for s, each in model.lengths.items()}
    settings = [model.sizes] if shorter == model.sizes else [model.sizes, shorter]
    if any(_error(held, first.flatten()) for held, first in zip(stream.state(), model.first, strict=True)):
        return math.inf
    with use_backend("eager"):
        return max(sorted(_errors(example, stream, sizes, random))[-1 - EXCUSED] for sizes in settings)


def _part(tensor: Tensor, port: Port, sizes: Values) -> Tensor:
    return tensor[tuple(slice(size) for size in concrete(port.shape, sizes)[: tensor.dim()])]


def _parts(tree: Any, tensors: Sequence[Tensor], ports: Sequence[Port], sizes: Values) -> Any:
    return trees.with_tensors(
        tree, (_part(t, port, sizes).clone() for t, port in zip(tensors, ports, strict=True))
    )


def _shaken(tensor: Tensor, random: torch.Generator) -> Tensor:
    """An example is often all zeros, which would show little."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    return tensor + (torch.rand(tensor.shape, generator=random) / 2).to(tensor.dtype)


def _held(model: Model, port: Port, flat: Tensor, sizes: Values) -> Tensor:
    return _part(flat.view(concrete(port.shape, model.sizes)), port, sizes)


def _error(found: Tensor, expected: Tensor) -> float:
    ours, theirs = found.double(), as_floats(expected).double()
    if ours.shape != theirs.shape or not (found.is_floating_point() or torch.equal(found, expected)):
        return math.inf
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    scale = theirs.nan_to_num(0, 0, 0).norm().clamp(min=0.1)
    return float(((ours - theirs)[~same].norm() / scale).nan_to_num(math.inf, math.inf))


def _errors(example: Example, stream: Stream, sizes: Values, random: torch.Generator) -> Iterator[float]:
    """One for each step. Where the cell raises, the step must fail."""
    model, lengths = stream.model, [sizes[symbol] for symbol in stream.model.lengths]
    state = _parts(example.state, trees.tensors_in(example.state), model.state, sizes)
    failures = []
    stream.call("reset")
    for turn in range(STEPS):
        xs, others = (
            [_shaken(t, random) if turn else t for t in trees.tensors_in(tree)]
            for tree in (example.x, example.context)
        )
        x, context = (
            _parts(example.x, xs, model.xs, sizes),
            _parts(example.context, others, model.context, sizes),
        )
        if model.context:
            stream.context(trees.tensors_in(context), lengths)
        draws = (
            drawing_as_exported(model, int(stream.fields["random"]), sizes) if model.draws else nullcontext()
        )
        status, outputs = stream.step(xs)
        try:
            with draws:
                output, new, returned = example.step(x, state, context)
        except Exception as error:  # the cell's own, of any kind
            failures.append(error)
            yield math.inf if status == Status.OK else 0
        else:
            ports, flats = [*model.outputs, *model.state], [*outputs, *stream.state()]
            found = [_held(model, port, flat, sizes) for port, flat in zip(ports, flats, strict=True)]
            expected = [*loop.output_tensors(output), *trees.tensors_in(new)]
            numbers = [(stream.fields[each.name], new[int(each.name[1:])]) for each in model.counters]
            agrees = status == Status.OK and all(math.isclose(a, b, rel_tol=1e-9) for a, b in numbers)
            yield max(map(_error, found, expected)) if agrees else math.inf
            state = trees.ordered_like(trees.rebuilt(example.state, iter(new)), returned)
        tensors = trees.tensors_in(trees.matched(example.state, state))
        for port, flat, tensor in zip(model.state, stream.state(), tensors, strict=True):
            _held(model, port, flat, sizes).copy_(as_floats(tensor))
    if len(failures) == STEPS and sizes == model.sizes:
        cause = f"{type(failures[0]).__name__}: {failures[0]}"
        raise ExportError(f"the cell fails on its example, with {cause}") from failures[0]
