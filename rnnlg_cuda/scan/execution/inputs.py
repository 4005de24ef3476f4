"""Makes the tensors that a graph reads: once a call, in plain PyTorch, with autograd."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.kernels.signatures.scan import ROW, SHARED, TOKEN, WEIGHT
from rnnlg_cuda.ops.dropout_mask import dropout_mask
from rnnlg_cuda.scan.frontend.record import Operation, Ref
from rnnlg_cuda.scan.frontend.step import Number
from rnnlg_cuda.scan.graph.lower import Lowered
from rnnlg_cuda.scan.graph.nodes import BOOL, INT, Node
from rnnlg_cuda.scan.graph.rows import LEADING, Source
from rnnlg_cuda.scan.loop import Order, by_position
from rnnlg_cuda.scan.sizes import Values, concrete, evaluate

# The trace's stand-ins were contiguous, and the real tensors may not be.
REPLACED = dict.fromkeys((torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default), torch.reshape)


def stored(x: Node, tensor: Tensor) -> Tensor:
    """As the kernels hold it."""
    dtype = torch.int64 if x.dtype == INT else torch.float32
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def shaped(x: Node, tensor: Tensor, sizes: Values, B: int) -> Tensor:
    """An input's tensor as `interpret` takes it."""
    if x.kind == WEIGHT:
        return tensor
    lead = (-1, B) if x.kind == TOKEN else (1, 1 if x.kind == SHARED else B)
    return (tensor != 0 if x.dtype == BOOL else tensor).reshape(*lead, *concrete(x.shape, sizes))


class Inputs:
    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self.template = lowered, lowered.template
        self._constants: dict[Any, Tensor] = {}  # on the device, since a CUDA graph cannot copy from the host

    def state(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        graph, first = self.lowered.graph, self.template.state.start
        state = [stored(x, tensors[first + i]) for i, x in enumerate(graph.state[: len(self.template.state)])]
        return (
            [*state, state[0].new_zeros((len(state[0]), 1), dtype=torch.float32)] if graph.faults else state
        )

    def __call__(
        self,
        tensors: Sequence[Tensor],
        numbers: Sequence[Any],
        sizes: Values,
        order: Order,
        drawn: Mapping[int, Tensor] | None = None,
        unwanted: Collection[Node] = (),
        taken: Collection[int] = (),
    ) -> dict[Node, Tensor]:
        """Each result has the elements of (T,B,·), (B,·) or (·), as its kind says.

        Args:
            tensors: the step's, but with x as (T,B,·).
            numbers: the step's. One that follows the state's is a list, with a value for each step.
            drawn: replaces the random draws.
            taken: the paths that some step takes. What only the others read gets no gradient.
        """
        like, dtypes = tensors[self.template.state.start], self.template.dtypes
        values = {i: t if t.dtype == dtypes[i] else t.to(dtypes[i]) for i, t in enumerate(tensors)}
        for operation in self.lowered.once:
            found = self._replay(operation, values, numbers, sizes, like)
            values.update(zip(operation.results, found, strict=True))
        for operation in self.lowered.each_step:
            (result,) = operation.results
            given = [numbers[arg.index] if isinstance(arg, Number) else arg for arg in operation.args]
            if operation.op == "scalar":
                values[result] = by_position(
                    torch.as_tensor(given[0], dtype=dtypes[result], device=like.device), order, len(like)
                )
            elif drawn is not None:
                values[result] = drawn[result]
            else:
                shape = (order.T, *concrete(self.template.shapes[result] or (), sizes))
                values[result] = draw(operation.op, shape, like, *given)
        if taken:
            read = self.lowered.read
            idle = set().union(*read).difference(*(read[path] for path in taken))
            values |= {number: values[number].detach() for number in idle.intersection(values)}
        sources = self.lowered.graph.sources.items()
        return {
            x: self._take(x, source, values[source.value], sizes, like)
            for x, source in sources
            if x not in unwanted
        }

    def _take(self, x: Node, source: Source, tensor: Tensor, sizes: Values, like: Tensor) -> Tensor:
        if tensor.device != like.device:  # a number on the host; `to` would wait for the GPU
            tensor = like.new_zeros((), dtype=tensor.dtype) + tensor
        if source.columns is not None:
            tensor = tensor if source.layer is None else tensor[source.layer]
            tensor = tensor.t() if source.transposed else tensor
            tensor = tensor if x.shape[1] == tensor.shape[1] else tensor[:, slice(*source.columns)]
        elif source.rows is not None and (source.rows != LEADING or x.shape[0] != 1):
            first = int(x.kind != ROW)
            axis, inner = first + source.rows.axis, evaluate(source.rows.inner, sizes)
            tensor = tensor.unflatten(axis, (-1, len(like), inner)).movedim(axis + 1, first)
        elif source.rows is None and x.kind == TOKEN and tensor.dim() == 1 + len(x.shape):
            tensor = tensor[:, None].expand(-1, len(like), *tensor.shape[1:])  # one draw for all rows
        return stored(x, tensor)

    def _constant(self, key: int, value: Tensor | float, like: Tensor) -> Tensor:
        if type(like) is Tensor and (key, like.device) in self._constants:
            return self._constants[key, like.device]
        with torch.inference_mode(False):
            dtype = self.template.dtypes[key]
            made = (
                value.to(like.device)
                if isinstance(value, Tensor)
                else like.new_full((), value, dtype=torch.float64).to(dtype)
            )
        capturing = like.is_cuda and torch.cuda.is_current_stream_capturing()
        if type(like) is Tensor and not capturing:  # not while `torch.compile` traces with fake tensors
            self._constants[key, like.device] = made
        return made

    def _replay(
        self,
        operation: Operation,
        values: dict[int, Tensor],
        numbers: Sequence[Any],
        sizes: Values,
        like: Tensor,
    ) -> Sequence[Tensor]:
        if operation.op in ("constant", "scalar"):
            (value,), (result,) = operation.args, operation.results
            if isinstance(value, Number):
                wide = like.new_full(
                    (), numbers[value.index], dtype=torch.int64 if value.whole else torch.float64
                )
                return [wide.to(self.template.dtypes[result])]
            return [self._constant(result, value, like)]

        def filled(value: Any) -> Any:
            if isinstance(value, Ref):
                return values[value.number]
            if isinstance(value, list | tuple):
                return [filled(part) for part in value]
            if isinstance(value, torch.device):
                return like.device
            if isinstance(value, Number):
                return numbers[value.index]
            return evaluate(value, sizes) if type(value) is int else value

        if operation.op == "custom":
            custom, place, arguments = operation.args
            found = custom(*filled(arguments))
            return [found if isinstance(found, Tensor) else found[place]]
        op = REPLACED.get(operation.op, operation.op)
        found = op(
            *filled(operation.args), **{name: filled(value) for name, value in operation.kwargs.items()}
        )
        results = [found] if isinstance(found, Tensor) else found
        return results if operation.tracked else [tensor.detach() for tensor in results]


def draw(name: str, shape: tuple[int, ...], like: Tensor, share: float = 0) -> Tensor:
    if name != "bernoulli":
        return getattr(torch, name)(shape, dtype=torch.float32, device=like.device)
    return dropout_mask(like.new_empty(0, dtype=torch.float32), shape, 1 - share).sign_()
