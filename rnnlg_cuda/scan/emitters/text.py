"""The C text that both emitters share. No name or string of the cell's gets into it: only numbers."""

import math
from collections.abc import Iterable, Sequence

from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.graph.nodes import INT
from rnnlg_cuda.scan.planning.nests import Address, Nest, Store, Value
from rnnlg_cuda.scan.planning.plan import Plan

# For floats. Integers wrap round, which C's operators do not promise, so theirs are functions.
OPERATORS = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"}
JOINS = {"sum": "sum", "cumsum": "sum", "max": "max"}  # how a store's running total takes a new value


def total(terms: Iterable[int]) -> str:
    terms = list(terms)
    fixed = sum(term for term in terms if not sizes.varies(term))
    return " + ".join([str(fixed), *(sizes.text(term) for term in terms if sizes.varies(term))])


def steps(address: Address, lookups: Sequence[str] = ()) -> list[str]:
    """The terms of an address that change within a nest."""
    counters = [(f"i{loop}", stride) for loop, stride in enumerate(address.strides) if stride]
    return [
        counter if stride == 1 else f"{counter} * {sizes.text(stride)}"
        for counter, stride in (*counters, *zip(lookups, address.lookups, strict=True))
    ]


def pointer(plan: Plan, address: Address, lookups: Sequence[str] = ()) -> str:
    slot, offsets = plan.locate(address.array)
    if address.dtype == INT:
        terms = [f"integers(p{slot} + {total(offsets)})", *steps(address, lookups), total(address.offsets)]
    else:
        terms = [f"p{slot}", *steps(address, lookups), total((*offsets, *address.offsets))]
    return " + ".join(terms).removesuffix(" + 0")


def identity(store: Store) -> str:
    """What a running total starts from."""
    if store.address.dtype == INT:
        return "LEAST" if store.how == "max" else "i64(0)"
    return "-INFINITE" if store.how == "max" else "0.f"


def number(value: Value) -> str:
    """A constant, a size, or a position along a loop."""
    kind = "i64" if value.dtype == INT else "float"
    if value.op == "size":
        return f"{kind}({sizes.text(value.detail)})"
    if value.op == "position":
        loop, start = value.detail
        return f"{kind}({start}{'' if loop is None else f' + i{loop}'})"
    if value.dtype == INT:
        return (
            f"i64({int(value.detail) % 2**64}ull)" if abs(int(value.detail)) >> 31 else f"i64({value.detail})"
        )
    constant = float(value.detail)
    if math.isnan(constant):
        return "NOT_A_NUMBER"
    if abs(constant) > 3.4028235e38:
        return "-INFINITE" if constant < 0 else "INFINITE"
    return f"{constant if abs(constant) > 1e-45 else 0.0!r}f"


def operation(value: Value) -> str:
    """What is no operator is a function of the back end's header."""
    args = [f"v{arg}" for arg in value.args]
    if value.op in OPERATORS and value.dtype != INT:
        return OPERATORS[value.op].format(*args)
    name = f"to_{value.dtype}" if value.op == "cast" else value.op
    return f"op::{name}({', '.join(args)})"


def sheared(value: Value) -> str:
    """The place in its row that a "load_within" reads."""
    _, tap, place, step, shift, _ = value.detail
    terms = [str(shift)]
    if tap is not None:
        terms.append(f"i{tap} * {step}")
    if place is not None:
        terms.append(f"i{place}")
    return " + ".join(terms)


def within(plan: Plan, value: Value) -> str:
    row, length = value.detail[0], value.detail[-1]
    return f"op::within({pointer(plan, row)}, {sheared(value)}, {sizes.text(length)})"


def plain_loop(nest: Nest, loop: int, counter: str) -> str:
    i, size = f"i{loop}", sizes.text(nest.sizes[loop])
    if nest.backwards and loop in nest.serial:
        return f"for ({counter} {i} = {size} - 1; {i} >= 0; --{i})"
    return f"for ({counter} {i} = 0; {i} < {size}; ++{i})"


def block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for line in lines), "}"]
