"""Emits a nest as portable C11, over the functions of `c_prelude.h`.

A float is always a vector, and an integer never. So no integer changes along the loop that has the lanes.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.emitters import text
from rnnlg_cuda.scan.graph.nodes import INT, REDUCTIONS
from rnnlg_cuda.scan.planning.nests import Address, Nest, Store, Value

PRELUDE = Path(__file__).with_name("c_prelude.h")
OF_THE_LIBRARY = {
    name: f"{name}f"
    for name in (
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "atan2"),
        *("exp2", "log2", "log10", "erf", "erfc", "sqrt", "floor", "pow", "fmod"),
    )
} | {"rsqrt": "inverse_root"}


def integer(value: int) -> str:
    if abs(value) < 2**31:
        return str(value)
    if value == -(2**63):
        return "INT64_MIN"
    return f"INT64_C({value})" if value > 0 else f"-INT64_C({-value})"


def real(value: float) -> str:
    """The nearest float32."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isfinite(single):
        return f"{single!s}f"
    return {math.inf: "INFINITY", -math.inf: "-INFINITY"}.get(float(single), "NAN")


def loops(nest: Nest, names: Mapping[Hashable, str]) -> list[str]:
    """`names` has a pointer for each array."""
    lines = _Loops(nest, names).level(0)
    return lines if lines[0].startswith("for") and lines[-1] == "}" else text.block("", lines)


def _lanes(nest: Nest) -> int | None:
    loop = nest.contiguous()
    one_by_one = (v for v in nest.values if v.dtype == INT or v.op == "load_within")
    if any(loop in v.loops for v in one_by_one) or any(s.address.dtype == INT for s in nest.stores):
        return None
    return loop


def _type(dtype: str) -> str:
    return "int64_t" if dtype == INT else "vec"


def _family(dtype: str) -> str:
    return "int" if dtype == INT else "float"


def _identity(store: Store) -> str:
    if store.address.dtype == INT:
        return "INT64_MIN" if store.how == "max" else "0"
    return "-INFINITY" if store.how == "max" else "0"


class _Loops:
    """A totalled loop is innermost, and each value is computed in the outermost loop that it can be."""

    def __init__(self, nest: Nest, names: Mapping[Hashable, str]) -> None:
        self.nest, self.names, self.lanes = nest, names, _lanes(nest)
        running = any(store.how == "cumsum" for store in nest.stores)
        self.totals = [(f"r{k}", store) for k, store in enumerate(nest.stores) if store.how in text.JOINS]
        self.totalled = nest.serial[0] if running else nest.reduced
        self.order = sorted(range(len(nest.sizes)), key=lambda i: (i == self.totalled, i == self.lanes))

    def level(self, depth: int) -> list[str]:
        nest = self.nest
        lines = [
            f"const {_type(value.dtype)} v{number} = {self.value(value)};"
            for number, value in enumerate(nest.values)
            if max([0, *(self.order.index(loop) + 1 for loop in value.loops)]) == depth
        ]
        if depth == len(self.order):
            return lines + [line for k, store in enumerate(nest.stores) for line in self.put(f"r{k}", store)]
        loop, inside = self.order[depth], self.level(depth + 1)
        head = text.plain_loop(nest, loop, "ptrdiff_t")
        if loop == self.lanes:
            i, size = f"i{loop}", sizes.text(nest.sizes[loop])
            head = f"for (ptrdiff_t {i} = 0; {i} < {size}; {i} += LANES)"
            inside.insert(0, f"const ptrdiff_t n = LEFT({i}, {size});")
        if loop != self.totalled:
            return lines + text.block(head, inside)
        for total, store in self.totals:
            start = _identity(store) if store.address.dtype == INT else f"splat({_identity(store)})"
            lines.append(f"{_type(store.address.dtype)} {total} = {start};")
        results = [self.result(total, store) for total, store in self.totals if store.how in REDUCTIONS]
        return lines + text.block(head, inside) + results

    def put(self, total: str, store: Store) -> list[str]:
        found, address, family = f"v{store.value}", store.address, _family(store.address.dtype)
        if store.how == "add":
            found = f"{family}_sum({self.load(address, store.args)}, {found})"
        if store.how not in text.JOINS:
            return [self.store(address, store.args, found)]
        if self.totalled == self.lanes:
            found = f"in_use({found}, n, {_identity(store)})"
        lines = [f"{total} = {family}_{text.JOINS[store.how]}({total}, {found});"]
        return [*lines, self.store(address, (), total)] if store.how == "cumsum" else lines

    def result(self, total: str, store: Store) -> str:
        if self.totalled == self.lanes:
            return f"{self.element(store.address, ())} = across_{store.how}({total});"
        return self.store(store.address, (), total)

    def value(self, value: Value) -> str:
        if value.op == "load":
            return self.load(value.detail, value.args)
        if value.op == "load_within":
            row, length = self.element(value.detail[0], ()), sizes.text(value.detail[-1])
            return f"splat(within(&{row}, {text.sheared(value)}, {length}))"
        return self.operation(value) if value.args else self.number(value)

    def number(self, value: Value) -> str:
        if value.op == "constant":
            return integer(int(value.detail)) if value.dtype == INT else f"splat({real(float(value.detail))})"
        if value.op == "size":
            whole = sizes.text(value.detail)
        else:
            loop, start = value.detail
            whole = str(start) if loop is None else f"{start} + i{loop}"
        if value.dtype == INT:
            return whole
        return f"int_cast({whole}) + counting()" if self.lanes in value.loops else f"int_cast({whole})"

    def operation(self, value: Value) -> str:
        args, family = [f"v{arg}" for arg in value.args], _family(self.nest.values[value.args[-1]].dtype)
        if family == "float" and value.op in text.OPERATORS:
            return text.OPERATORS[value.op].format(*args)
        if family == "float" and value.op in OF_THE_LIBRARY:
            count = "n" if self.lanes in value.loops else "1"
            caller = "by_lane" if len(args) == 1 else "by_lanes"
            return f"{caller}({OF_THE_LIBRARY[value.op]}, {', '.join(args)}, {count})"
        return f"{family}_{value.op}({', '.join(args)})"

    def element(self, address: Address, lookups: Sequence[int]) -> str:
        terms = [*text.steps(address, [f"v{lookup}" for lookup in lookups]), text.total(address.offsets)]
        return f"{self.names[address.array]}[{' + '.join(terms).removesuffix(' + 0')}]"

    def stride(self, address: Address) -> int:
        return 0 if self.lanes is None else address.strides[self.lanes]

    def load(self, address: Address, lookups: Sequence[int]) -> str:
        element = self.element(address, lookups)
        if stride := self.stride(address):
            return f"load(&{element}, {sizes.text(stride)}, n)"
        return element if address.dtype == INT else f"splat({element})"

    def store(self, address: Address, lookups: Sequence[int], value: str) -> str:
        element = self.element(address, lookups)
        if stride := self.stride(address):
            return f"store(&{element}, {sizes.text(stride)}, n, {value});"
        return f"{element} = {value if address.dtype == INT else f'first({value})'};"
