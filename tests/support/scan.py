"""Holds `Scan` to a cell's own loop in float64, which runs one row at a time and shares no code with it."""

import dataclasses
import os
from contextlib import contextmanager
from copy import deepcopy
from unittest import mock

import pytest
import torch

from rnnlg_cuda import nn, ops
from rnnlg_cuda.kernels.cuda.scan import Rows
from tests.support import backends, interpreter
from tests.support.parity import assert_close

COMPILED = ["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)]
SWEEP = interpreter.ACTIVE and bool(os.environ.get("RNNLG_SWEEP"))
if SWEEP:  # a cell with no product on its state is tiled under either
    COMPILED = ["sweep-stepped", "sweep-grouped"]


@contextmanager
def interpreting(schedule):
    """Triton alone. `grouped` needs tensor cores, so it gets a tf32 that rounds nothing."""
    matmul = torch.backends.cuda.matmul
    previous, matmul.fp32_precision = matmul.fp32_precision, "tf32" if schedule == "grouped" else "ieee"
    try:
        with (
            backends.activate("interpreted") as active,
            backends.pinned(schedule),
            mock.patch.object(Rows, "rank", lambda *_: None),
            mock.patch("rnnlg_cuda.kernels.triton.operations.to_tf32", lambda x: x),
        ):
            yield active
    finally:
        matmul.fp32_precision = previous


@pytest.fixture(params=COMPILED)
def emitter(request):
    """Each back end that generates code, with every uninitialised buffer full of NaN."""
    schedule = request.param.removeprefix("sweep-")
    with interpreting(schedule) if SWEEP else backends.activate(request.param) as active:
        torch.use_deterministic_algorithms(True, warn_only=True)
        yield active
        torch.use_deterministic_algorithms(False)


class Cell(torch.nn.Module):
    """A cell from a function of (itself, x, state, *context), and its attributes."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *arguments):
        return self.step(self, *arguments)


def _parts(tree):
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return (
        dict(enumerate(tree)) if isinstance(tree, tuple | list) else tree if isinstance(tree, dict) else None
    )


def flat(tree):
    if (parts := _parts(tree)) is not None:
        return [tensor for key in sorted(parts) for tensor in flat(parts[key])]
    return [tree] if isinstance(tree, torch.Tensor) else []


def mapped(function, tree):
    if (parts := _parts(tree)) is None:
        return function(tree) if isinstance(tree, torch.Tensor) else tree
    parts = {key: mapped(function, part) for key, part in parts.items()}
    if isinstance(tree, dict) or dataclasses.is_dataclass(tree):
        return type(tree)(**parts)
    return type(tree)(*parts.values()) if hasattr(tree, "_fields") else type(tree)(parts.values())


def own_loop(
    cell, x, state, *context, lengths=None, resets=None, reverse=False, emit=(0,), before=None, steps=None
):
    """The outputs, and then the last state. `before(cell, t, b)` is called ahead of each step. With
    `emit=None` the cell returns (output, state)."""
    T, rows = steps or len(flat(x)[0]), []
    for b in range(len(flat(state)[0])):
        row, given = mapped(lambda t, b=b: t[b : b + 1], (state, context))
        outputs = {}
        for t in range(T if lengths is None else int(lengths[b]))[:: -1 if reverse else 1]:
            if before:
                before(cell, t, b)
            row = mapped(torch.zeros_like, row) if resets is not None and resets[t, b] else row
            row = cell(mapped(lambda whole, t=t, b=b: whole[t, b : b + 1], x), row, *given)
            outputs[t], row = (flat(row[0]), row[1]) if emit is None else ([flat(row)[i] for i in emit], row)
        rows.append((outputs, flat(row)))
    some = next((y for outputs, _ in rows for y in outputs.values()), None) or [rows[0][1][i] for i in emit]
    blank = [torch.zeros_like(y) for y in some]
    steps = [[outputs.get(t, blank)[k] for outputs, _ in rows] for k in range(len(blank)) for t in range(T)]
    outputs = [torch.stack([torch.cat(step) for step in steps[k : k + T]]) for k in range(0, len(steps), T)]
    return outputs + [torch.cat(parts) for parts in zip(*(last for _, last in rows), strict=True)]


def with_gradients(results, inputs):
    random = torch.Generator().manual_seed(1)
    weights = [torch.randn(y.shape, generator=random) for y in results]
    loss = sum((y * w.to(y)).sum() for y, w in zip(results, weights, strict=True))
    learnt = [t for t in inputs if t.requires_grad]
    if not loss.requires_grad:
        return [*results, *map(torch.zeros_like, learnt)]
    return [*results, *torch.autograd.grad(loss, learnt, allow_unused=True, materialize_grads=True)]


def leaves(arguments, device, dtype):
    def leaf(t):
        return t.detach().to(device, dtype).requires_grad_() if t.is_floating_point() else t.to(device)

    return mapped(leaf, arguments)


def check(
    layer,
    *arguments,
    lengths=None,
    resets=None,
    device="cpu",
    tolerance=5e-5,
    before=None,
    pair=False,
    steps=None,
):
    """Every result and gradient. `layer` is a `Scan` or a cell; `arguments` are x, state and context."""
    layer = (layer if isinstance(layer, nn.Scan) else nn.Scan(layer)).to(device)
    given = leaves(arguments, device, torch.float32)
    found = with_gradients(
        flat(layer(*given, lengths=lengths, resets=resets, steps=steps)), [*flat(given), *layer.parameters()]
    )
    double, given = deepcopy(layer).to("cpu", torch.float64), leaves(arguments, "cpu", torch.float64)
    emit = (layer.emit,) if isinstance(layer.emit, int) else layer.emit
    with ops.use_backend("eager"):
        results = own_loop(
            double.cell,
            *given,
            lengths=lengths,
            resets=resets,
            reverse=layer.reverse,
            emit=None if pair else emit,
            before=before,
            steps=steps,
        )
        expected = with_gradients(results, [*flat(given), *double.parameters()])
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert theirs.is_floating_point() or (ours.dtype == theirs.dtype and ours.cpu().equal(theirs)), number
        assert_close(ours, theirs, tolerance, f"{'result' if number < len(results) else 'gradient'} {number}")


def randomised(cell, scale=0.3):
    """Moves parameters off the zeros and ones that would hide a mistake."""
    with torch.no_grad():
        for parameter in cell.parameters():
            parameter += scale * torch.randn_like(parameter)
    return cell


def sources(B, S, E):
    """With their mask. Each row has at least one."""
    return torch.randn(B, S, E), torch.arange(S) < torch.randint(1, S + 1, (B, 1))
