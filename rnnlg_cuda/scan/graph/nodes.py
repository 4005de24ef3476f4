"""One step of a cell as a graph of a few primitive operations. Equal nodes are one object, so common work
is found for free.

A node holds float32, int64 or booleans. Narrower types are those, rounded or wrapped.

    input       detail (kind, number), where the kind says what it changes with
    constant    detail is the number, as text
    size        detail is a size, as a number
    positions   0, 1, 2 and so on
    arrange     permutes and broadcasts: detail gives each axis's source axis, or None
    slice       detail (axis, start)
    reshape     regroups the elements of an array in memory
    cat         detail is the axis
    gather      (x, index): x, with the index in place of the axis in detail. Other axes broadcast
    scatter     (base, index, x): its inverse. Detail (axis, "set" or "add"). Only the base broadcasts
    shear       element (k, l) of the last two axes is the argument's (k, l + a·k + b), or 0: detail (a, b)
    sum, max    over the axis in detail, which stays with size 1
    cumsum      detail (axis, whether it runs backwards)
    matmul      (·,M,K) times (·,K,N). `rows` turns it into products, or into a sum
    product     a vector times a weight (N,K): W·v, or Wᵀ·v where detail is True
    checked     (x, bad): x, and the fault in detail wherever `bad` holds. `rows` takes it out
    custom      (value, *arguments, *saved): the value, with the `Derivative` in detail
    parameter   stands for a gradient or a saved value, within a `Derivative`
    the rest    elementwise, over arguments of the node's own shape: see SIGNATURES
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from rnnlg_cuda.kernels.signatures.scan import SHARED
from rnnlg_cuda.scan.refusal import Origin, Unsteady
from rnnlg_cuda.scan.sizes import BATCH, Shape, varies

TYPES = BOOL, INT, FLOAT = "bool", "int", "float"  # in the order in which they are promoted
REDUCTIONS = ("sum", "max")
COMPARISONS = ("lt", "le", "eq")
# What each back end has as a function of that name, and takes long enough to be worth keeping.
FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "pow", "sigmoid", "softplus"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
    *("erf", "erfc"),
)
# The types that an elementwise operation takes. Its operands are promoted to one of them.
SIGNATURES = {
    **dict.fromkeys((*FUNCTIONS, "div", "floor", "to_half", "to_bfloat16"), (FLOAT,)),
    **dict.fromkeys(("add", "sub", "mul", "neg", "fmod"), (INT, FLOAT)),
    **dict.fromkeys(("quotient", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right"), (INT,)),
    **dict.fromkeys((*COMPARISONS, "where", "detach"), TYPES),
}


class Fault(NamedTuple):
    """What the loop would raise."""

    error: type[Exception]
    message: str
    origin: Origin | None = None


@dataclass(frozen=True, eq=False)
class Derivative:
    """Each argument's gradient, in terms of `parameters`: the value's gradient, and then each saved value."""

    parameters: tuple[Node, ...]
    shares: tuple[Node, ...]


class Node:
    """Build one with `node`, or better with the functions below, which simplify."""

    def __init__(self, op: str, args: tuple[Node, ...], shape: Shape, detail: Any, dtype: str) -> None:
        self.op, self.args, self.shape, self.detail, self.dtype = op, args, shape, detail, dtype
        self.kind: int = detail[0] if op == "input" else max([SHARED, *(arg.kind for arg in args)])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply("le", other, self)

    def __and__(self, other: Node) -> Node:
        return where(self, other, False)

    def __or__(self, other: Node) -> Node:
        return where(self, True, other)

    def __invert__(self) -> Node:
        return equal(self, False)

    __radd__, __rmul__ = __add__, __mul__


Operand = Node | float
_nodes: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def node(op: str, args: Sequence[Node] = (), shape: Shape = (), detail: Any = None, dtype: str = "") -> Node:
    """Its type is by default that of its first argument."""
    key = op, tuple(args), shape, detail, dtype or args[0].dtype
    return _nodes.setdefault(key, Node(*key))


def lift(value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, int) and varies(value):
        return node("size", detail=value, dtype=INT)
    dtype = BOOL if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT
    return node("constant", detail=repr(float(value) if dtype == FLOAT else int(value)), dtype=dtype)


def constant(x: Node) -> float | None:
    """Its value, if that is the same known number everywhere."""
    x = x.args[0] if x.op == "arrange" else x
    return (float if x.dtype == FLOAT else int)(x.detail) if x.op == "constant" else None


def cast(value: Operand, dtype: str) -> Node:
    """A float loses its fraction, and any number but zero is true."""
    x = lift(value)
    if x.dtype == dtype:
        return x
    if (known := constant(x)) is not None and abs(known) < 2**63:
        return broadcast({BOOL: bool, INT: int, FLOAT: float}[dtype](known), x.shape)
    if x.op == "arrange":
        return arrange(cast(x.args[0], dtype), x.shape, x.detail)
    if dtype == BOOL:
        return ~equal(x, 0)
    if x.op in ("size", "positions") and dtype == FLOAT:
        return node(x.op, (), x.shape, x.detail, dtype)
    if x.op == "cast" and x.args[0].dtype == BOOL:
        return cast(x.args[0], dtype)
    return node("cast", [x], x.shape, dtype=dtype)


def promoted(operands: Sequence[Operand], least: str = BOOL) -> list[Node]:
    args = [lift(operand) for operand in operands]
    dtype = max([least, *(arg.dtype for arg in args)], key=TYPES.index)
    return [cast(arg, dtype) for arg in args]


def joint_shape(args: Sequence[Node]) -> Shape:
    rank = max(len(arg.shape) for arg in args)
    padded = [(1,) * (rank - len(arg.shape)) + arg.shape for arg in args]
    return tuple(max(sizes) for sizes in zip(*padded, strict=True))


def apply(op: str, *operands: Operand) -> Node:
    conditions = [cast(operands[0], BOOL)] if op == "where" else []
    args = conditions + promoted(operands[len(conditions) :], SIGNATURES[op][0])
    args = [broadcast(arg, joint_shape(args)) for arg in args]
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(op)
    if neutral is not None and constant(args[1]) == neutral:
        return args[0]
    if op in ("add", "mul") and constant(args[0]) == neutral:
        return args[1]
    if op == "detach" and (args[0].dtype != FLOAT or args[0].op == "detach"):
        return args[0]
    return node(op, args, args[0].shape, dtype=BOOL if op in COMPARISONS else args[-1].dtype)


def where(condition: Operand, yes: Operand, no: Operand) -> Node:
    return apply("where", condition, yes, no)


def zeros(like: Node, shape: Shape | None = None) -> Node:
    return broadcast(cast(0, like.dtype), like.shape if shape is None else shape)


def positions(shape: Shape, axis: int) -> Node:
    """Each element's place along an axis. The other axes have the size 1."""
    along = node("positions", shape=(shape[axis],), dtype=INT) if shape[axis] > 1 else broadcast(0, (1,))
    return reshape(along, resized((1,) * len(shape), axis, shape[axis]))


def checked(x: Node, bad: Node, error: type[Exception], message: str) -> Node:
    return node("checked", [x, broadcast(bad, x.shape)], x.shape, Fault(error, message))


def equal(a: Operand, b: Operand) -> Node:
    return apply("eq", a, b)


def total(terms: Iterable[Node]) -> Node:
    return reduce(Node.__add__, terms)


def arrange(x: Node, shape: Shape, sources: Sequence[int | None]) -> Node:
    axes = [None if axis is None or x.shape[axis] == 1 else axis for axis in sources]
    if x.op == "arrange":
        return arrange(x.args[0], shape, [None if axis is None else x.detail[axis] for axis in axes])
    if shape == x.shape and all(axis == i or shape[i] == 1 for i, axis in enumerate(axes)):
        return x
    return node("arrange", [x], shape, tuple(axes))


def broadcast(value: Operand, shape: Shape) -> Node:
    x = lift(value)
    extra = len(shape) - len(x.shape)
    if extra < 0 or any(size not in (1, shape[extra + i]) for i, size in enumerate(x.shape)):
        raise ValueError(f"{x.shape} does not broadcast to {shape}")
    return arrange(x, shape, [None] * extra + list(range(len(x.shape))))


def permute(x: Node, order: Sequence[int]) -> Node:
    return arrange(x, tuple(x.shape[axis] for axis in order), order)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def bare(x: Node) -> Node:
    """x, before anything that changed its shape and not the order of its elements."""
    in_order = x.op == "arrange" and [a for a in x.detail if a is not None] == long_axes(x.args[0].shape)
    return bare(x.args[0]) if x.op == "reshape" or (in_order and x.size == x.args[0].size) else x


def reshape(x: Node, shape: Shape) -> Node:
    for source in (x, bare(x)):
        axes = long_axes(source.shape)
        if [source.shape[axis] for axis in axes] == [size for size in shape if size != 1]:
            remaining = iter(axes)
            return arrange(source, shape, [None if size == 1 else next(remaining) for size in shape])
    return node("reshape", [bare(x)], shape)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _whole_batches(*sizes: int) -> bool:
    """Such sizes can be added and compared, as when two inputs share a layer by way of `cat` and `chunk`."""
    return all(size % BATCH == 0 and not varies(size // BATCH) for size in sizes)


def cut(x: Node, axis: int, start: int, stop: int) -> Node:
    if (start, stop) == (0, x.shape[axis]):
        return x
    if varies(x.shape[axis]) and not _whole_batches(start, stop, x.shape[axis]):
        raise Unsteady("it takes a part of a batch, or of a sequence whose length varies, in {}")
    if x.op == "cat" and x.detail == axis and start < stop:
        spans = ((part, max(start - at, 0), min(stop - at, part.shape[axis])) for part, at in parts(x))
        return cat([cut(part, axis, low, high) for part, low, high in spans if low < high], axis)
    if x.op == "slice" and x.detail[0] == axis:
        return cut(x.args[0], axis, x.detail[1] + start, x.detail[1] + stop)
    return node("slice", [x], resized(x.shape, axis, stop - start), (axis, start))


def cat(pieces: Sequence[Node], axis: int) -> Node:
    pieces = [
        p
        for piece in promoted(pieces)
        for p in (piece.args if (piece.op, piece.detail) == ("cat", axis) else [piece])
    ]
    if len(pieces) == 1:
        return pieces[0]
    sizes = [piece.shape[axis] for piece in pieces]
    if any(map(varies, sizes)) and not _whole_batches(*sizes):
        raise Unsteady("it lengthens a batch, or a sequence whose length varies, in {}")
    return node("cat", pieces, resized(pieces[0].shape, axis, sum(sizes)), axis)


def in_memory(x: Node) -> Node:
    """The same, but a kernel stores it."""
    return node("cat", [x], x.shape, len(x.shape) - 1)


def parts(joined: Node) -> list[tuple[Node, int]]:
    """The pieces of a `cat`, and where each starts."""
    sizes = [piece.shape[joined.detail] for piece in joined.args]
    return [(piece, sum(sizes[:i])) for i, piece in enumerate(joined.args)]


def fold(op: str, x: Node, axes: Iterable[int]) -> Node:
    x = promoted([x], INT if op == "sum" else BOOL)[0]
    for axis in sorted(axes, reverse=True):
        if x.shape[axis] != 1:
            x = node(op, [x], resized(x.shape, axis, 1), axis)
    return x


def cumsum(x: Node, axis: int, backwards: bool = False) -> Node:
    (x,) = promoted([x], INT)
    return x if x.shape[axis] == 1 else node("cumsum", [x], x.shape, (axis, backwards))


def gather(x: Node, index: Node, axis: int) -> Node:
    """They have the same rank, and the index is in range."""
    shape = resized(joint_shape([x, index]), axis, index.shape[axis])
    return broadcast(x, shape) if x.shape[axis] == 1 else node("gather", [x, index], shape, axis)


def scatter(base: Node, index: Node, x: Node, axis: int, how: str) -> Node:
    """Where the base has the size 1 on another axis, all of x along it goes to that one place."""
    return node("scatter", [base, broadcast(index, x.shape), cast(x, base.dtype)], base.shape, (axis, how))


def matmul(a: Node, b: Node) -> Node:
    a, b = promoted([a, b])
    layers = tuple(map(max, a.shape[:-2], b.shape[:-2]))
    return node("matmul", [a, b], (*layers, a.shape[-2], b.shape[-1]))


def product(vector: Node, weight: Node, transposed: bool = False) -> Node:
    return node("product", [bare(vector), weight], (weight.shape[transposed],), transposed)


def remade(x: Node, args: Sequence[Node], shape: Shape, detail: Any) -> Node:
    """Like x, over other arguments."""
    match x.op:
        case "arrange":
            return arrange(args[0], shape, detail)
        case "reshape":
            return reshape(args[0], shape)
        case "slice":
            return cut(args[0], detail[0], detail[1], detail[1] + shape[detail[0]])
        case "cat" if len(args) > 1:  # unlike `in_memory`
            return cat(args, detail)
        case "gather":
            return gather(args[0], args[1], detail)
        case "product":
            return product(args[0], args[1], detail)
    return node(x.op, args, shape, detail, x.dtype)


def substituted(roots: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
    made = dict(new)
    for x in ordered(roots, new.__contains__):
        if x not in made:
            made[x] = remade(x, [made[arg] for arg in x.args], x.shape, x.detail)
    return [made[root] for root in roots]


def custom(value: Node, seed: Node, arguments: Sequence[Node], shares: Sequence[Node]) -> Node:
    """`shares` are the arguments' gradients, if the value's is `seed`. What else they need is saved."""
    seeded = {seed}
    for x in ordered(shares):
        if not seeded.isdisjoint(x.args):
            seeded.add(x)
    needed = [x for x in ordered(shares, lambda x: x not in seeded) if x not in seeded]
    saved = [x for x in needed if any(y.op == "input" for y in ordered([x]))]
    parameters = {x: node("parameter", (), x.shape, i, x.dtype) for i, x in enumerate([seed, *saved])}
    derivative = Derivative(tuple(parameters.values()), tuple(substituted(shares, parameters)))
    return node("custom", [value, *arguments, *saved], value.shape, derivative)


def ordered(ends: Iterable[Node], stop: Callable[[Node], bool] = lambda x: False) -> list[Node]:
    """The nodes that `ends` are made from, each after its arguments. Those of a `stop` node are left out."""
    done: dict[Node, None] = {}
    stack = [(end, False) for end in reversed(list(ends))]
    while stack:
        x, ready = stack.pop()
        if ready or (x not in done and stop(x)):
            done.setdefault(x)
        elif x not in done:
            stack += [(x, True), *((arg, False) for arg in reversed(x.args))]
    return list(done)
