"""A cell with its example arguments, checked, and in the form that the tracer expects."""

from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.errors import ExportError
from rnnlg_cuda.nn.scan import Scan, initial_state
from rnnlg_cuda.scan import loop, trees
from rnnlg_cuda.scan.frontend.step import as_floats


class Example(NamedTuple):
    cell: Callable[..., Any]
    x: Any
    state: Any
    context: tuple[Any, ...]
    emit: loop.Emit

    def step(self, x: Any, state: Any, context: Any) -> tuple[Any, list[Any], Any]:
        """As `loop.split`, in the order of the first state's keys."""
        like = trees.ordered_like(state, self.state)
        return loop.split(self.cell(x, state, *context), like, self.emit)


class _OneStep:
    """torch's LSTM, GRU and RNN take a sequence, here of one step."""

    def __init__(self, layers: torch.nn.RNNBase) -> None:
        self.layers = layers

    def __call__(self, x: Tensor, state: Any) -> Any:
        output, state = self.layers(x[None], state)
        return output[0], state


def _zeros(layers: torch.nn.RNNBase) -> Any:
    h, c = (
        torch.zeros(layers.num_layers, 1, size, dtype=next(layers.parameters()).dtype)
        for size in (layers.proj_size or layers.hidden_size, layers.hidden_size)
    )
    return (h, c) if layers.mode == "LSTM" else h


def example_of(cell: Any, arguments: Any) -> Example:
    if not callable(cell):
        raise TypeError(f"the cell must be a module or a function, got {type(cell).__name__}")
    if not isinstance(arguments, tuple | list) or len(arguments) < 2:
        raise TypeError(f"the example must be (x, state, *context), got {trees.described(arguments)}")
    (x, state, *context), emit = arguments, 0
    if isinstance(cell, Scan):
        if cell.reverse:
            raise ExportError(
                "a step has no direction; export this Scan's cell, and give it the last x first"
            )
        cell, emit = cell.cell, cell.emit
    if any(t.shape[:1] not in ((), (1,)) for t in trees.tensors_in(x)):
        raise ExportError(f"x must be one step of one row, (1,·), not {trees.described(x)}")
    if isinstance(cell, torch.nn.RNNBase):
        if cell.bidirectional:
            raise ExportError("a bidirectional layer needs the whole sequence; export each direction")
        state = _zeros(cell) if state is None else state
        if isinstance(x, Tensor) and x.dim() == 2 and all(t.dim() == 3 for t in trees.tensors_in(state)):
            cell = _OneStep(cell)
    state = initial_state(cell, x) if state is None else state
    tensors = trees.tensors_in(state)
    if not tensors or any(t.dim() > 1 and 1 not in t.shape[:2] for t in tensors):
        raise ExportError(f"the state must be one or more tensors with one row, not {trees.described(state)}")
    for tensor in trees.tensors_in((x, state, context)):
        if not tensor.is_cpu:
            raise ExportError(f"the cell and its example must be on the CPU, not on {tensor.device}")
        if not tensor.numel():
            raise ExportError(f"the example has an empty tensor, {trees.described(tensor)}")
    return Example(cell, x, state, tuple(context), emit)


def length_axes(context: Any) -> list[int | None]:
    """For each tensor, the axis that may be a sequence's: (1,S,·), (S,1,·), or failing those (1,S)."""
    shapes = [t.shape for t in trees.tensors_in(context)]
    least = 3 if any(len(shape) > 2 for shape in shapes) else 2

    def axis(shape: torch.Size) -> int | None:
        if len(shape) < least or 1 not in shape[:2] or shape[:2] == (1, 1):
            return None
        return int(shape[0] == 1)

    return [axis(shape) for shape in shapes]


def _mapped(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    return trees.with_tensors(tree, iter([function(t) for t in trees.tensors_in(tree)]))


def _with_a_row(tensor: Tensor) -> Tensor:
    return tensor[None]


def _its_row(tensor: Tensor) -> Tensor:
    return tensor[0]


class Lifted:
    """The cell, over tensors that each have one more axis in front. The tracer takes that for the batch, so
    the cell may keep its own row anywhere, as torch's stacked layers do. A length becomes the second axis,
    where the tracer looks for one. No element moves."""

    def __init__(self, example: Example) -> None:
        self.cell, self.emit = example.cell, example.emit
        self.key_order = trees.rebuilt(example.state, repeat(None))  # a later state may have another
        self.axes = length_axes(example.context)
        self.is_complex = [t.is_complex() for t in trees.tensors_in(example.context)]

    def arguments(self, example: Example) -> tuple[Any, Any, Any]:
        """x has a further axis for time."""
        tensors = [as_floats(t) for t in trees.tensors_in(example.context)]
        context = [
            t[None, None] if axis is None else t.squeeze(1 - axis)[None, ..., None]
            for t, axis in zip(tensors, self.axes, strict=True)
        ]
        x = _mapped(lambda t: t[None, None], example.x)
        return x, _mapped(_with_a_row, example.state), trees.with_tensors(example.context, iter(context))

    def __call__(self, x: Any, state: Any, *context: Any) -> Any:
        tensors = []
        for lifted, axis, is_complex in zip(
            trees.tensors_in(context), self.axes, self.is_complex, strict=True
        ):
            own = lifted[0, 0] if axis is None else lifted[0].squeeze(-1).unsqueeze(1 - axis)
            tensors.append(torch.view_as_complex(own) if is_complex else own)
        old = _mapped(_its_row, trees.ordered_like(state, self.key_order))
        others = trees.with_tensors(context, iter(tensors))
        result = self.cell(_mapped(_its_row, x), trees.ordered_like(old, state), *others)
        output, _, returned = loop.split(result, old, self.emit)
        return _mapped(_with_a_row, output), _mapped(_with_a_row, returned)
