"""Runs hand-written step kernels through `stepping`, by wrapping each in one that reads the table."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from torch import Tensor

from rnnlg_cuda.kernels.gpu import on_card
from rnnlg_cuda.kernels.triton import generated, stepping

# The position of step s of a pass, and that of the step which follows it in forward; or -1.
POSITION = "tl.where(({s} >= 0) & ({s} < T), {s} + descending * (T - 1 - 2 * ({s})), -1)"


class Bound(NamedTuple):
    """A kernel with its arguments, among which "t" and "following" stand for those of each step."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]  # also integers, and named tuples of tensors. Any of these may be None
    settings: dict[str, Any]  # constants in capitals, and Triton's options


def _form(argument: Any, values: list[Any]) -> Any:
    """All of it that the code depends on. What goes into the table is added to `values`."""
    if isinstance(argument, tuple):
        return type(argument), *[_form(part, values) for part in argument]
    if argument is None or isinstance(argument, str):
        return argument
    values.append(argument)
    return (argument.dtype, argument.data_ptr() % 16 == 0) if isinstance(argument, Tensor) else int


def _text(form: Any, entries: Iterator[int], imports: set[str]) -> str:
    if form is None or isinstance(form, str):
        return str(form)
    if form is int:
        return f"tl.load(table + {next(entries)}).to(tl.int32)"
    if isinstance(form[0], type):
        imports.add(f"from {form[0].__module__} import {form[0].__name__}")
        return f"{form[0].__name__}({', '.join([_text(part, entries, imports) for part in form[1:]])})"
    dtype, is_aligned = form
    pointer = f"tl.load(table + {next(entries)}).to(tl.pointer_type({str(dtype).replace('torch', 'tl')}))"
    return f"tl.multiple_of({pointer}, 16)" if is_aligned else pointer


@cache
def _source(kernels: tuple[Any, ...], backward: bool) -> str:
    entries, imports, lines = count(3), {"import triton", "import triton.language as tl"}, list[str]()
    for function, forms, constants in kernels:
        name, given = function.__name__, [_text(form, entries, imports) for form in forms]
        given += [f"{key}={value!r}" for key, value in constants if key.isupper()]
        imports.add(f"from {function.__module__} import {name} as plain_{name}")
        lines += [
            '\n\n@triton.jit(do_not_specialize=["offset"])',
            f"def {name}(table, offset):",
            "    step = tl.load(table).to(tl.int32) + offset",
            "    T, descending = tl.load(table + 1).to(tl.int32), tl.load(table + 2).to(tl.int32)",
            f"    t = {POSITION.format(s='step')}",
            f"    following = {POSITION.format(s='step - 1' if backward else 'step + 1')}",
            f"    plain_{name}({', '.join(given)})",
        ]
    names = [f"entry{number}" for number in range(1, next(entries))]
    lines += [f"\n\n@triton.jit(do_not_specialize={names})", f"def begin(table, {', '.join(names)}):"]
    lines += ["    tl.store(table, 0)"]
    lines += [f"    tl.store(table + {number}, {name}.to(tl.int64))" for number, name in enumerate(names, 1)]
    return "\n".join([*sorted(imports), *lines, ""])


def run(step: Sequence[Bound], x: Tensor, reverse: bool, backward: bool) -> None:
    """Over all steps of x (T,B,·). Backward takes one more, with t = -1."""
    values: list[Any] = [x.shape[0], int(reverse != backward)]
    kernels = [
        (
            one.kernel.fn,
            tuple([_form(argument, values) for argument in one.arguments]),
            (*one.settings.items(),),
        )
        for one in step
    ]
    source = _source(tuple(kernels), backward)
    options = [{key: value for key, value in one.settings.items() if key.islower()} for one in step]

    def begin(table: Tensor) -> None:
        generated.launch(source, "begin", (1,), (table, *values), {"num_warps": 1, "enable_fp_fusion": False})

    def launches(table: Tensor, offset: int) -> None:
        for one, own in zip(step, options, strict=True):
            generated.launch(source, one.kernel.fn.__name__, one.grid, (table, offset), own)

    work = stepping.Stepped((source, *(one.grid for one in step)), 1 + len(values), begin, launches)
    with on_card(x):
        stepping.run(work, x.shape[0] + backward, x.device)
