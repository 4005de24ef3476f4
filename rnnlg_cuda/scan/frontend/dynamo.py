"""Traces one step of a cell with Dynamo, the tracer of `torch.compile`.

Dynamo follows the cell's Python, finds every tensor and setting that it reads, wherever that lives, and gives
guards that hold while they stay the same. It stops at whatever it cannot follow. The calls to torch that lie
between two marks in `traced_step` become a `Program`. That works in a trace of our own (`capture`), and in
one that the person's `torch.compile` is making.

All of Dynamo's private names that this takes are here and in `overrides.py`. Importing it takes a second.
"""

import random
import re
import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import convert_frame, guards, utils
from torch._dynamo.comptime import comptime
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch._guards import GuardsSet
from torch.utils._pytree import tree_map_only

from rnnlg_cuda.ops import modes
from rnnlg_cuda.scan import loop, trees
from rnnlg_cuda.scan.frontend import extraction, overrides
from rnnlg_cuda.scan.frontend.causes import explained
from rnnlg_cuda.scan.frontend.effects import Contents, Effects, are_alike
from rnnlg_cuda.scan.frontend.program import Program, Slot
from rnnlg_cuda.scan.refusal import Refusal


@dataclass
class Trace:
    """What lay between the marks."""

    scope: ExitStack
    earlier: set[torch.fx.Node]  # the graph before the first
    random_calls: int
    effects: Effects
    first: "Trace | None"  # if this is the second trace of a step that overwrites something
    refusal: Refusal | None = None
    program: Program | None = None
    slots: dict[torch.fx.Node, Slot] = field(default_factory=dict)
    sources: list[Any] = field(default_factory=list)  # where each of the program's tensors was found
    left: Contents = field(default_factory=dict)

    @property
    def reached(self) -> list[torch.fx.Node]:
        """The program's tensors."""
        return list(self.slots)[: len(self.sources)]

    def repeats(self, first: "Trace") -> bool:
        if self.program is None or first.program is None:
            return False
        given, left = self.program.xs + self.program.states, first.effects.contents() | self.left
        parts = [(repr(t.calls), t.outputs, t.ends, t.stepping) for t in (first.program, self.program)]
        if (
            parts[0] != parts[1]
            or first.reached[given:] != self.reached[given:]
            or first.left.keys() != left.keys()
        ):
            return False
        return all(are_alike(first.left[key], left[key], first.slots, self.slots) for key in left)


_latest = threading.local()
# The sources of this package's own functions, which `traced_step` calls and which never change.
OURS = re.compile(
    r"G\['(__import_rnnlg_cuda_dot_scan_|(trees|loop|comptime|traced_step|_must_repeat|_begin|_end)')"
)


def traced_step(cell: Any, x: Any, state: Any, context: Any, emit: loop.Emit) -> tuple[Any, list[Any]]:
    """The marks read these local variables by name."""
    xs, old, others = trees.tensors_in(x), trees.leaves(state), trees.tensors_in(context)  # noqa: F841
    comptime(_begin)
    output, new = loop.split(cell(x, trees.rebuilt(state, iter(old)), *context), state, emit)
    outputs, outline = loop.output_tensors(output), trees.outline(output)  # noqa: F841
    comptime(_end)
    return output, new


def translator(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def items(tx: Any, name: str) -> list[Any]:
    return [item.realize() for item in tx.symbolic_locals[name].items]


def _begin(context: Any) -> None:
    tx = translator(context)
    for name in ("xs", "old", "others"):
        items(tx, name)
    output, scope, first = tx.output, ExitStack(), vars(_latest).pop("to_repeat", None)
    effects = Effects(output.side_effects)
    _latest.trace = Trace(scope, set(output.graph.nodes), len(output.random_calls), effects, first)
    output.add_cleanup_hook(scope.close)
    scope.enter_context(modes.tracing_a_cell())
    scope.enter_context(effects.watching(depth=1 if first is None else 2))


def _end(context: Any) -> None:
    tx, trace = translator(context), _latest.trace
    trace.scope.close()
    try:
        if not trace.effects.only_overwrites:
            raise trace.effects.refusal()
        if len(tx.output.random_calls) > trace.random_calls:
            raise Refusal(
                "it draws from Python's random", "draw with torch.rand, and choose with torch.where"
            )
        if tx.output.side_effects.tensor_hooks or tx.output.backward_state:
            raise Refusal("it has a backward hook", "remove the hook")
        leaves = {name: items(tx, name) for name in ("xs", "old", "others", "new", "outputs")}
        outline = tx.symbolic_locals["outline"].as_python_constant()
        nodes = [node for node in tx.output.graph.nodes if node not in trace.earlier]
        trace.program, trace.slots = extraction.extract(tx.output, nodes, outline, **leaves)
        tensors = list(trace.slots)[: len(trace.program.shapes)]
        trace.sources = [getattr(node.meta.get("grapharg"), "source", None) for node in tensors]
        trace.left = trace.effects.contents()
        if trace.first is not None and not trace.repeats(trace.first):
            raise trace.effects.refusal() if trace.effects.changed else trace.first.effects.refusal()
    except Refusal as refusal:
        trace.refusal = refusal


def _must_repeat() -> bool:
    if _latest.trace.effects.changed and _latest.trace.refusal is None:
        _latest.to_repeat = _latest.trace
    return hasattr(_latest, "to_repeat")


_must_repeat._dynamo_marked_constant = True  # type: ignore[attr-defined]


def latest() -> Trace:
    return _latest.trace


@dataclass(frozen=True)
class Captured:
    """Sources are Python expressions over `L`, which holds `cell`, `x`, `state`, `context` and `emit`."""

    program: Program | Refusal
    check: Callable[[dict[str, Any]], bool] | None = None  # of all but the arguments' tensors and the symbols
    scope: dict[str, Any] = field(default_factory=dict)  # the globals of a source
    sources: Sequence[str] = ()  # of the program's tensors that are no arguments
    sizes: dict[Any, tuple[int, int]] = field(default_factory=dict)  # for a symbol, its argument and axis
    symbols: dict[Any, str] = field(default_factory=dict)  # the sources of the other symbols
    constants: dict[str, Any] = field(default_factory=dict)  # the numbers that were taken as they are
    overwrites: bool = False  # see `effects`


class _Guards(guards.CheckFunctionManager):
    """Dynamo drops a cached graph when an object that it knows by `id` dies. We keep the object instead."""

    def id_ref(self, obj: object, obj_str: str) -> int:
        vars(self).setdefault("kept", []).append(obj)
        return id(obj)


def _frame(cell: Any, x: Any, state: Any, context: Any, emit: loop.Emit) -> Tensor:
    traced_step(cell, x, state, context, emit)
    if _must_repeat():
        fresh = iter([tensor.view_as(tensor) for tensor in trees.tensors_in((x, state))])
        traced_step(cell, trees.with_tensors(x, fresh), trees.with_tensors(state, fresh), context, emit)
    return torch.zeros(())  # Dynamo skips a frame that computes nothing


def capture(arguments: dict[str, Any], changing: Collection[str]) -> Captured:
    """The tensors among `arguments` are stand-ins. Numbers whose sources are `changing` become symbols."""
    scope = dict(globals())  # Dynamo leaves things among a frame's globals
    frame, numbers = FunctionType(_frame.__code__, scope), overrides.Numbers(changing)
    with ExitStack() as stack:
        stack.enter_context(convert_frame.compile_lock)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(overrides.applied(numbers))
        stack.enter_context(utils.get_metrics_context())
        stack.enter_context(utils.dynamo_timed("rnnlg_cuda.Scan"))
        stack.callback(random.setstate, random.getstate())  # Dynamo draws an example for each call of it
        _latest.trace = None
        try:
            traced = convert_frame.fullgraph_capture(frame, tuple(arguments.values()))
        except Exception as error:  # Dynamo has many kinds, and passes on the cell's own
            found = _latest.trace and _latest.trace.refusal
            return Captured(found or explained(error))
        finally:
            trace, _latest.trace = _latest.trace, None
            vars(_latest).pop("to_repeat", None)
        output = traced.graph_capture_output.output_graph
        names = guards._get_closure_vars() | {"G": scope}
        places = set(map(id, trees.tensors_in([arguments[name] for name in ("x", "state", "context")])))

        def value_of(source: Any) -> Any:
            try:
                return eval(source.name, names | {"L": arguments})
            except Exception:  # some sources, such as the state of the process, are not expressions
                return None

        if any(_is_cached(guard.originating_source, value_of) for guard in output.guards):
            return Captured(
                Refusal("it calls a function under `lru_cache`", "keep the result in an attribute")
            )

        def is_ours_to_check(guard: Any) -> bool:
            name = guard.create_fn_name()
            on_a_tensor = name in ("TENSOR_MATCH", "DUPLICATE_INPUT", "TYPE_MATCH")
            return (
                name == "SHAPE_ENV"
                or bool(OURS.match(guard.name))
                or (on_a_tensor and id(value_of(guard.originating_source)) in places)
            )

        output._guards = GuardsSet(
            type(output.guards.inner)(g for g in output.guards if not is_ours_to_check(g))
        )
        manager = _Guards(frame.__code__, output)
    check = manager.guard_manager.check
    vars(manager.guard_manager)["kept"] = vars(manager).get("kept")
    if trace.refusal is not None:
        return Captured(trace.refusal, check, names, constants=numbers.constants)
    trace = trace.first or trace
    own = [source.name for source in trace.sources[len(places) :]]
    sizes = {
        size.node._expr: (place, axis)
        for place, node in enumerate(trace.reached[: len(places)])
        for axis, size in enumerate(node.meta["example_value"].shape)
        if isinstance(size, torch.SymInt)
    }
    return Captured(
        trace.program,
        check,
        names,
        own,
        sizes,
        numbers.symbols,
        numbers.constants,
        bool(trace.effects.changed),
    )


def _is_cached(source: Any, value_of: Callable[[Any], Any]) -> bool:
    """Dynamo looks past `lru_cache`, whereas the loop would get the first call's result each time."""
    if getattr(source, "member", None) != "__wrapped__" or not hasattr(
        cached := value_of(source.base), "cache_info"
    ):
        return False
    return not cached.__module__.startswith(("torch.", "einops."))


def call_in_graph(tx: Any, operator: Any, *arguments: Any) -> Any:
    """Adds a call to the graph that Dynamo is making. The arguments may hold its nodes."""
    proxies = tree_map_only(torch.fx.Node, lambda n: torch.fx.Proxy(n, tx.output.current_tracer), arguments)
    return wrap_fx_proxy(tx, tx.output.create_proxy("call_function", operator, proxies, {}))
