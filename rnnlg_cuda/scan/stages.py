"""With RNNLG_STAGES=1, each stage of a compilation is printed to standard error."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.graph.nodes import ordered

RATES = ("weight", "call", "row", "token", "state")  # what a node changes with, by its kind


def show(title: str, lines: Iterable[str]) -> None:
    """`lines` are read only if they are wanted."""
    if os.environ.get("RNNLG_STAGES", "0") not in ("", "0"):
        print(f"== {title}", *lines, "", sep="\n", file=sys.stderr)


def _text(value: Any) -> str:
    """A value with a `number`, whether Dynamo's or ATen's, is the result that bears it."""
    if hasattr(value, "number"):
        return f"%{value.number}"
    if type(value) in (list, tuple):
        return f"[{', '.join(map(_text, value))}]"
    if type(value) is int and value and value % sizes.BATCH == 0:
        return "B" if value == sizes.BATCH else f"B * {_text(value // sizes.BATCH)}"
    return sizes.text(value) if type(value) is int and value else str(value)


def _called(name: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
    named = [f"{key}={_text(value)}" for key, value in kwargs.items()]
    return f"{name}({', '.join([*map(_text, args), *named])})"


def calls(program: Any) -> Iterator[str]:
    for number, (shape, dtype) in enumerate(zip(program.shapes, program.dtypes, strict=True)):
        yield f"%{number}: {dtype}{_text(shape)}"
    for number, call in enumerate(program.calls, len(program.shapes)):
        yield f"%{number} = {_called(call.origin.name, call.args, call.kwargs)}  # {call.origin.place()}"


def operations(template: Any) -> Iterator[str]:
    for operation in template.operations:
        results = ", ".join(f"%{number}{_text(template.shapes[number])}" for number in operation.results)
        yield f"{results} = {_called(operation.op, operation.args, operation.kwargs)}"


def nodes(graph: Any) -> Iterator[str]:
    names = {x: f"%{number}" for number, x in enumerate(ordered([*graph.outputs, *graph.ends]))}
    for x, name in names.items():
        arguments = [names[arg] for arg in x.args] + ([] if x.detail is None else [x.detail])
        yield f"{name}: {x.dtype}{_text(x.shape)} = {_called(x.op, arguments, {})}  # by {RATES[x.kind]}"
    yield f"outputs {_text([names[y] for y in graph.outputs])}, state {_text([names[y] for y in graph.ends])}"
