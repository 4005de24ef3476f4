"""The short way to the CPU's recurrence kernel, for the commonest call: float32, with no lengths or mask.

One step of a small layer takes a few microseconds, and `FusedOp` several times that. So this checks only
that a call is ordinary. It names no mistake: whatever does not fit is left to the general way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, empty_like, float32, is_autocast_enabled, is_grad_enabled, strided
from torch._C import _is_any_autocast_enabled  # it parses no string, and so is several times as fast
from torch.compiler import is_compiling

from rnnlg_cuda.kernels.cpu import recurrence as kernel
from rnnlg_cuda.kernels.cpu import workspaces
from rnnlg_cuda.kernels.signatures.recurrence import GATES
from rnnlg_cuda.ops import backends, modes
from rnnlg_cuda.ops.frozen import INPUT, STATE, Frozen, Layout
from rnnlg_cuda.ops.modes import PLAIN
from rnnlg_cuda.ops.recurrence import Options, recurrence

Shape = tuple[int, ...]
Results = tuple[Any, Any, Any]  # y, unless it was not wanted; h; and an LSTM's c


@dataclass(frozen=True, slots=True)
class Call:
    """What follows from the sizes of one direction of one layer. Callers keep it for their next call."""

    cell: str
    sizes: Shape  # T, B, I and H, none of them 0
    reverse: bool
    y: Shape | None  # None where only the state is wanted
    state: Shape
    weights: tuple[Shape, Shape, Shape]  # of W_ih, W_hh and a bias
    forms: tuple[tuple[Shape, Layout], tuple[Shape, Layout]]  # of W_ih and W_hh, as `Frozen` knows them
    integers: tuple[int, ...]


@lru_cache(1024)
def call_for(cell: str, sizes: Shape, reverse: bool, y: Shape | None, state: Shape) -> Call:
    (_, _, I, H), integers = sizes, (*sizes, kernel.CELLS[cell], reverse)
    rows = GATES[cell] * H
    forms = ((rows, I), INPUT[cell]), ((rows, H), STATE[cell])
    return Call(cell, sizes, reverse, y, state, ((rows, I), (rows, H), (rows,)), forms, integers)


def is_open(x: Any) -> bool:
    """Whether nothing watches or changes the call, and its input is ordinary."""
    if is_compiling() or modes.active() or (_is_any_autocast_enabled() and is_autocast_enabled("cpu")):
        return False
    return is_ordinary(x) and backends.cpu_kernels_run()


def is_ordinary(t: Any) -> bool:
    plain = type(t) in PLAIN and t is not None
    return plain and t.dtype is float32 and t.is_cpu and t.layout is strided and not t.is_nested


def _fits(t: Any, shape: Shape) -> bool:
    try:
        return type(t) in PLAIN and t.dtype is float32 and t.is_cpu and t.is_contiguous() and t.shape == shape
    except RuntimeError:  # nested, or sparse in a compressed layout
        return False


def layer(
    call: Call,
    x: Tensor,
    weights: Sequence[Any],
    h0: Any,
    c0: Any,
    frozen: Frozen | None,
    names: Sequence[str],
) -> Results | None:
    """One direction of one layer, or None if the weights or the state do not fit.

    Args:
        x: ordinary and contiguous, with its elements in the order (T,B,I).
        weights: W_ih and W_hh, then both biases or two Nones.
        names: of the two matrices, by which `frozen` knows them.
    """
    (weight_ih, weight_hh, bias_ih, bias_hh), (of_ih, of_hh, of_bias), state = (
        weights,
        call.weights,
        call.state,
    )
    if not (
        (bias_ih is None or _fits(bias_ih, of_bias))
        and (bias_hh is None or _fits(bias_hh, of_bias))
        and (h0 is None or _fits(h0, state) or (is_ordinary(h0) and (h0 := h0.contiguous()).shape == state))
        and (c0 is None or _fits(c0, state) or (is_ordinary(c0) and (c0 := c0.contiguous()).shape == state))
    ):
        return None
    if frozen is not None:  # whose caller has switched gradients off
        # As `Frozen.current` for each, written out because a step takes only a few microseconds.
        ih, hh = frozen.copies.get(names[0]), frozen.copies.get(names[1])
        if (
            ih is not None
            and hh is not None
            and (ih.form, hh.form) == call.forms
            and ih.source.holds(weight_ih)
            and hh.source.holds(weight_hh)
        ):
            return _forward(call, frozen.format, (x, ih.packed, hh.packed, bias_ih, bias_hh, h0, c0), None)
        if not frozen.reads_in_place((weight_ih, weight_hh)):
            return None
    if not (_fits(weight_ih, of_ih) and _fits(weight_hh, of_hh)):
        return None
    inputs = x, weight_ih, weight_hh, bias_ih, bias_hh, h0, c0
    if is_grad_enabled() and (
        weight_hh.requires_grad or any(t is not None and t.requires_grad for t in inputs)
    ):
        return _Layer.apply(call, *inputs)
    return _forward(call, 0, inputs, None)


def _forward(call: Call, format: int, inputs: Sequence[Any], workspace: Tensor | None) -> Results:
    x, h0, y = inputs[0], inputs[5], call.y
    h = x.new_empty(*call.state) if h0 is None else empty_like(h0)
    output = None if y is None else empty_like(h) if y == call.state else x.new_empty(*y)
    c = empty_like(h) if call.cell == "lstm" else None
    kernel.forward_directly(format, call.integers, inputs, workspace, h if output is None else output, h, c)
    return output, h, c


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Results:
        workspace = workspaces.take(kernel.records_size(call.cell, *call.sizes))
        ctx.call = call
        ctx.save_for_backward(workspace, *inputs)
        ctx.set_materialize_grads(False)
        return _forward(call, 0, inputs, workspace)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        call, (workspace, *inputs), needs = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        if is_grad_enabled() or modes.unserved_backward(grads):
            return None, *_through_the_twin(
                Options(call.cell, call.reverse), call.sizes, inputs, grads, needs
            )
        # A hook on saved tensors may have given them back in another layout.
        given = [t if t is None else t.contiguous() for t in (*inputs, None, None, workspace, *grads)]
        found = [
            empty_like(t) if need and t is not None else None for t, need in zip(given, needs, strict=False)
        ]
        kernel.backward_directly(call.integers, given, found)
        return None, *found


def _through_the_twin(
    options: Options, sizes: Shape, inputs: Sequence[Any], grads: Sequence[Any], needs: Sequence[bool]
) -> list[Tensor | None]:
    def shaped(tensors: Sequence[Any], *shape: int) -> list[Any]:
        return [t if t is None else t.reshape(shape) for t in tensors]

    T, B, I, H = sizes
    with torch.enable_grad():
        usual = [*shaped(inputs[:1], T, B, I), *inputs[1:5], *shaped(inputs[5:], B, H), None, None]
    seeds = shaped(grads[:1], T, B, H) + shaped(grads[1:], B, H)
    found = recurrence.differentiable_backward(usual, options, seeds, [*needs, False, False])
    return [g if g is None else g.reshape(t.shape) for g, t in zip(found, inputs, strict=False)]
