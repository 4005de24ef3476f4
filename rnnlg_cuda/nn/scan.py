"""Runs any cell over a sequence, in one fused kernel."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.kernels.gpu import trials
from rnnlg_cuda.nn.freezing import Freezable, Matrices
from rnnlg_cuda.ops import backends, modes
from rnnlg_cuda.ops.lengths import Lengths, as_lengths
from rnnlg_cuda.scan import first_use, loop, trees
from rnnlg_cuda.scan.arguments import Arguments, Found
from rnnlg_cuda.scan.compiler import Compiler
from rnnlg_cuda.scan.execution import conditions
from rnnlg_cuda.scan.explain import explain


class Scan(Freezable):
    """Compiles `cell`, a module or any other callable, and runs it over time. The result is the plain loop's.

    The cell takes `(x, state, *context)`, and returns its new state or `(output, state)`. Each of those may
    be any nesting of tuples, lists, dicts and dataclasses.

    Args:
        emit: for a cell that returns only its state, which of its tensors is the output, or a tuple of them.
        reverse: runs each row from its last step to its first.

    Example:
        >>> layer = Scan(torch.nn.GRUCell(32, 64))
        >>> output, h = layer(torch.randn(10, 3, 32), torch.zeros(3, 64), lengths=[10, 4, 7])
    """

    def __init__(
        self,
        cell: Callable[..., Any],
        batch_first: bool = False,
        reverse: bool = False,
        emit: int | tuple[int, ...] = 0,
    ) -> None:
        super().__init__()
        if not callable(cell):
            raise TypeError(f"the cell must be a module or a function, got {type(cell).__name__}")
        self.cell: Any = cell
        self.batch_first, self.reverse = batch_first, reverse
        self.emit = emit if isinstance(emit, int) else tuple(emit)
        self._compiler = Compiler()

    def extra_repr(self) -> str:
        return f"batch_first={self.batch_first}, reverse={self.reverse}, emit={self.emit}"

    def forward(
        self,
        x: Any,
        state: Any = None,
        *context: Any,
        lengths: Lengths = None,
        resets: Tensor | None = None,
        steps: int | None = None,
    ) -> tuple[Any, Any]:
        """
        Args:
            x: tensors (T,B,·), or None.
            state: tensors (B,·). None asks the cell's `initial_state(x[0])`.
            context: whatever the cell gets at every step.
            lengths: (B). A row stops at its own length, and the output is zero past it.
            resets: (T,B) booleans. A row's state is zeroed before a step that is marked.
            steps: T, if there is no x.

        Returns:
            The output (T,B,·), and each row's last state.
        """
        if self._frozen is not None and self._needs_guard():
            return self._refusing_to_train(x, state, *context, lengths=lengths, resets=resets, steps=steps)
        x, state, T, like = self._checked(x, state, steps)
        order = loop.Order(T, self.reverse, *self._per_row(lengths, resets, T, like))
        if order.lengths is not None and context and not isinstance(self, BuiltInScan):
            context = loop.without_empty_rows(context, order.lengths)
        if not torch.compiler.is_compiling():
            output, last, cause = modes.out_of_dynamos_sight(self._run, x, state, context, order)
        elif _may_fuse(trees.tensors_in((state, x, context))):
            from rnnlg_cuda.scan.execution import compiled

            output, last, cause = compiled.run(self.cell, x, state, context, self.emit, order)
        else:
            output, last, cause = *self._loop(x, state, context, order), None
        if cause is not None:
            refuse(getattr(self.cell, "__name__", type(self.cell).__name__), cause)
        return _turned(output) if self.batch_first else output, last

    def explain(self, x: Any, state: Any = None, *context: Any, steps: int | None = None) -> str:
        """What a call with these arguments does ahead of the loop and in it, or why it is not fused."""
        x, state, T, like = self._checked(x, state, steps)
        try:
            backends.fused_operand_dtype("fused", like.device, _precision(trees.tensors_in(state)))
        except BackendError as error:
            return f"A Python loop, with {error}"
        found = self._compiler.find(self._arguments(x, state, context, T), _is_lowered(like), patient=True)
        if isinstance(found, str):
            return f"A Python loop, because {found}"
        drawback = backends.mode != "fused" and found.kernel.drawback(found.sizes, len(like))
        return f"A Python loop, because {drawback}" if drawback else explain(found.kernel)

    def _arguments(self, x: Any, state: Any, context: Any, T: int) -> Arguments:
        tensors: list[Tensor] = []
        x_form, xs = trees.form(x, tensors), len(tensors)
        state_form, states = trees.form(state, tensors), len(tensors) - xs
        form = x_form, state_form, trees.form(context, tensors)
        shapes = *[t.shape[1:] for t in tensors[:xs]], *[t.shape for t in tensors[xs:]]
        scope = {"cell": self.cell, "x": x, "state": state, "context": context, "emit": self.emit}
        return Arguments(scope, form, tensors, shapes, xs, states, T)

    def _run(self, x: Any, state: Any, context: Any, order: loop.Order) -> tuple[Any, Any, str | None]:
        """The output, the last state, and why the loop ran in a kernel's place, if it did."""
        given, cause = self._arguments(x, state, context, order.T), None
        if _may_fuse(
            given.tensors[given.xs :] + given.tensors[: given.xs], given.states
        ) and not loop.is_empty(order):
            autocast = _is_lowered(given.tensors[0])
            found = self._compiler.find(given, autocast, patient=backends.mode == "fused")
            if not isinstance(found, str):
                results = (self._ending_in_python if found.overwrites else self._fused)(found, given, order)
                if not isinstance(results, str):
                    output, last = results
                    return (
                        output,
                        last if found.latest is None else trees.ordered_like(last, found.latest),
                        None,
                    )
                found = results
            if backends.mode == "fused":  # before the loop changes anything
                refuse(getattr(self.cell, "__name__", type(self.cell).__name__), found)
            cause = found
        return *self._loop(x, state, context, order), cause

    def _fused(self, found: Found, given: Arguments, order: loop.Order) -> tuple[Any, Any] | str:
        kernel, sizes, like = found.kernel, found.sizes, given.tensors[given.xs]
        if backends.mode != "fused" and (drawback := kernel.drawback(sizes, len(like))):
            return drawback
        if found.last is not None and trials.capturing(like.device):
            return "a CUDA graph cannot capture a number in its state. To fuse it, keep that in a tensor"

        def run(path: list[Tensor]) -> Sequence[Tensor] | str:
            call = kernel.call(found.tensors, [*found.numbers, *path], sizes, order, self._frozen)
            return first_use.fault(kernel, call, sizes) or kernel(call, sizes)

        with torch.autocast(like.device.type, enabled=False) if _is_lowered(like) else nullcontext():
            results = (
                conditions.settled(kernel, run, sizes, order, like) if kernel.graph.conditions else run([])
            )
        if isinstance(results, str):
            return results
        kernel.check(results)
        return _nested(results, found, given)

    def _ending_in_python(self, found: Found, given: Arguments, order: loop.Order) -> tuple[Any, Any] | str:
        """The cell's own last step leaves its attributes as the whole loop would."""
        cell, x, state, context, emit = given.scope.values()
        if (
            found.last is not None and order.lengths is not None
        ):  # the rows' last steps would each need their own
            return "it sets attributes and has a number in its state. To fuse it, keep that in a tensor"
        steps = loop.Loop(given.tensors[: given.xs], trees.leaves(state), order)
        if order.T > 1:
            xs, first, fewer = steps.all_but_the_last()
            tensors = [*xs, *trees.tensors_in(first), *found.tensors[given.xs + given.states :]]
            if isinstance(results := self._fused(found._replace(tensors=tensors), given, fewer), str):
                return results
            steps.resume(trees.tensors_in(results[0]), trees.leaves(results[1]))
        return loop.run(cell, x, state, context, emit, steps)

    def _loop(self, x: Any, state: Any, context: Any, order: loop.Order) -> tuple[Any, Any]:
        steps = loop.Loop(trees.tensors_in(x), trees.leaves(state), order)
        return loop.run(self.cell, x, state, context, self.emit, steps)

    def _refusing_to_train(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        """As `_guarded`, for any nesting."""
        results: list[Any] = []

        def flat(_: Scan, *given: Any) -> list[Tensor]:
            results.append(Scan.forward(self, *arguments, **named))
            return trees.tensors_in(results)

        unseen = torch.empty(
            0, requires_grad=not isinstance(self.cell, torch.nn.Module)
        )  # a function's weights
        tensors = self._guarded(flat, unseen, *trees.tensors_in(arguments))
        return trees.with_tensors(results[0], iter(tensors))

    def _matrices(self) -> Matrices:
        return {}  # only compiling shows which they are, so they are packed at the first call

    def _checked(self, x: Any, state: Any, steps: int | None) -> tuple[Any, Any, int, Tensor]:
        """x as (T,B,·), the state, T, and a tensor with B rows."""
        xs, axes = trees.tensors_in(x), "B,T" if self.batch_first else "T,B"
        if x is None and (not isinstance(steps, int) or steps < 1):
            raise ValueError(f"with no input, steps must be at least 1, got {steps}")
        if x is not None:
            shapes = [t.shape[:2] for t in xs]
            if not xs or len(shapes[0]) < 2 or shapes[0][self.batch_first] == 0 or shapes[1:] != shapes[:-1]:
                raise ValueError(
                    f"the input must be ({axes},·) with at least one step, got {trees.described(x)}"
                )
            if steps is not None and steps != shapes[0][self.batch_first]:
                raise ValueError(f"steps is {steps}, but the input has {shapes[0][self.batch_first]}")
            if self.batch_first:
                x = _turned(x)
                xs = trees.tensors_in(x)
        if state is None:
            state = initial_state(self.cell, trees.with_tensors(x, iter([t[0] for t in xs])))
        tensors = [t for t in trees.tensors_in(state) if t.dim()]
        B = xs[0].shape[1] if xs else tensors[0].shape[0] if tensors else "B"
        if not tensors or any([t.shape[0] != B for t in tensors]):  # noqa: C419
            raise ValueError(
                f"the state must be one or more tensors with {B} rows, got {trees.described(state)}"
            )
        return x, state, xs[0].shape[0] if xs else steps or 0, tensors[0]

    def _per_row(self, lengths: Lengths, resets: Tensor | None, T: int, like: Tensor) -> tuple[Any, Any]:
        B, lengths = like.shape[0], as_lengths(lengths, T, like.device)
        if lengths is not None and lengths.shape != (B,):
            raise ValueError(f"lengths must have the shape ({B},), got {tuple(lengths.shape)}")
        if resets is not None:
            shape = (B, T) if self.batch_first else (T, B)
            if resets.shape != shape or resets.dtype != torch.bool:
                raise ValueError(
                    f"resets must be booleans of the shape {shape}, got {resets.dtype} {tuple(resets.shape)}"
                )
            resets = (resets.T if self.batch_first else resets).to(like.device)
        return lengths, resets


class BuiltInScan(Scan):
    """For this project's own cells, which depend only on their arguments, their tensors and `training`.
    It never loads Dynamo.

    Args:
        axes: the first axes of each leaf of x, the state and the context, such as "BS". By default, all "B".
    """

    def __init__(self, cell: torch.nn.Module, axes: Sequence[str] = (), **settings: Any) -> None:
        super().__init__(cell, **settings)
        self._compiler = Compiler(tuple(axes))


def initial_state(cell: Any, x: Any) -> Any:
    if hasattr(cell, "initial_state"):
        return cell.initial_state(x)
    if not isinstance(cell, torch.nn.RNNCellBase):
        raise TypeError("pass a state, or give the cell a method initial_state(x) that makes one")
    zeros = x.new_zeros(x.shape[0], cell.hidden_size)
    return (zeros, zeros) if cell.weight_hh.shape[0] == 4 * cell.hidden_size else zeros


def _turned(tree: Any) -> Any:
    return trees.with_tensors(tree, iter([t.transpose(0, 1) for t in trees.tensors_in(tree)]))


def _nested(results: Sequence[Tensor], found: Found, given: Arguments) -> tuple[Any, Any]:
    state, first = given.scope["state"], given.tensors[given.xs : given.xs + given.states]
    tensors = iter(loop.converted(results, found.output_dtypes, first))
    output = trees.from_outline(found.outline, tensors)
    if found.last is None:
        return output, trees.with_tensors(state, tensors)
    numbers = iter(found.last)
    old = trees.leaves(state)
    new = [next(tensors) if isinstance(leaf, Tensor) else next(numbers) for leaf in old]
    return output, trees.rebuilt(state, iter([a if b is None else b for a, b in zip(old, new, strict=True)]))


def refuse(name: str, cause: str) -> None:
    if backends.mode == "fused":
        raise BackendError(f"{name} cannot be fused, because {cause}")
    backends.warn_once(f"{name} runs as a Python loop, because {cause}")


refuse._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_lowered(like: Tensor) -> bool:
    return torch.is_autocast_enabled("cuda" if like.is_cuda else "cpu")


def _precision(state: Sequence[Tensor]) -> torch.dtype:
    floats = [t.dtype for t in state if t.is_floating_point()]
    return floats[0] if floats else torch.float32


def _may_fuse(tensors: Sequence[Tensor], states: int | None = None) -> bool:
    """The state's tensors come first. An exported graph has to run where our handles mean nothing."""
    if torch.compiler.is_exporting() or modes.unserved(tensors) or any([t.numel() == 0 for t in tensors]):  # noqa: C419
        return False
    return (
        backends.fused_operand_dtype(backends.mode, tensors[0].device, _precision(tensors[:states]))
        is not None
    )
