"""What `until` means, written as a cell, so that the kernel and the loop share it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.scan import loop, trees

Until = Callable[[Any, Any], Tensor]


class Stopping:
    """Its output is the cell's, and which rows took the step.

    Its state is what the cell gets next, what the caller gets back, the latest x, and which rows stopped.
    The first two differ for a row that has: it repeats its last step, since one beyond that might fail. The
    latest x is kept only for gradients, which NaN in an x past the stop would otherwise spoil.
    """

    def __init__(self, cell: Any, emit: loop.Emit, until: Until) -> None:
        self.cell, self.emit, self.until = cell, emit, until

    def __call__(self, x: Any, state: Any, *context: Any) -> Any:
        given, last, latest, stopped = state
        if latest is not None:
            x = latest = trees.rebuilt(x, iter(loop.kept(stopped, trees.leaves(latest), trees.leaves(x))))
        copy = trees.ordered_like(given, given)  # which the cell may change
        output, leaves, returned = loop.split(self.cell(x, copy, *context), given, self.emit)
        B, outputs = stopped.shape[0], loop.output_tensors(output)
        if [y.shape[:1] for y in outputs] != [(B,)] * len(outputs):
            raise ValueError("with until, each of the cell's outputs must have a row for each of the batch's")
        ends = self.until(output, returned)
        if (
            not isinstance(ends, Tensor)
            or ends.dtype != torch.bool
            or not ends.dim()
            or ends.shape[0] != B
            or ends.numel() != B
        ):
            raise ValueError(f"until must return a boolean for each row, not {trees.described(ends)}")
        live, stopping = ~stopped, stopped | ends.reshape(B)

        def advanced(old: Any, moves: Tensor) -> Any:
            kept = loop.kept(moves, leaves, trees.leaves(old))
            return trees.ordered_like(trees.rebuilt(old, iter(kept)), returned)

        output = trees.with_tensors(output, iter([loop.by_row(live, y, None) for y in outputs]))
        return (output, live), (advanced(given, ~stopping), advanced(last, live), latest, stopping)


def first_state(state: Any, x: Any) -> Any:
    like = next(t for t in trees.tensors_in(state) if t.dim())
    xs = trees.tensors_in(x) if torch.is_grad_enabled() else []
    latest = trees.with_tensors(x, iter([t[0].detach() for t in xs])) if xs else None
    return state, state, latest, like.new_zeros(like.shape[0], dtype=torch.bool)


def unwrapped(outputs: Any, state: Any) -> tuple[Any, Any, Tensor]:
    """The output as far as the longest row goes, the last state, and the lengths."""
    (output, live), (_, last, _, _) = outputs, state
    lengths = live.sum(dim=0)
    T = int(lengths.max()) if len(lengths) else 0
    return trees.with_tensors(output, iter([y[:T] for y in trees.tensors_in(output)])), last, lengths
