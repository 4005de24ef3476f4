"""Reverse-mode differentiation of a graph. The result is a graph of the same primitives."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise

from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.nodes import FLOAT, Node, apply, equal, where

# From the gradient d, the result y and the arguments: each argument's gradient. `detach` and the
# comparisons pass none on.
RULES: dict[str, Callable[..., Sequence[Node | None]]] = {
    "add": lambda d, y, a, b: (d, d),
    "sub": lambda d, y, a, b: (d, -d),
    "mul": lambda d, y, a, b: (d * b, d * a),
    "div": lambda d, y, a, b: (d / b, -(d / b) * y),
    "floor": lambda d, y, a: (where(0, d, 0),),
    "fmod": lambda d, y, a, b: (d, -d * ((a - y) / b)),
    "to_half": lambda d, y, a: (apply("to_half", d),),
    "to_bfloat16": lambda d, y, a: (apply("to_bfloat16", d),),
    "neg": lambda d, y, a: (-d,),
    "exp": lambda d, y, a: (d * y,),
    "expm1": lambda d, y, a: (d * (y + 1),),
    "log": lambda d, y, a: (d / a,),
    "exp2": lambda d, y, a: (d * y * math.log(2),),
    "log2": lambda d, y, a: (d / (a * math.log(2)),),
    "log10": lambda d, y, a: (d / (a * math.log(10)),),
    "log1p": lambda d, y, a: (d / (a + 1),),
    "sqrt": lambda d, y, a: (d / (y * 2),),
    "rsqrt": lambda d, y, a: (d * (y * y * y * -0.5),),
    "tanh": lambda d, y, a: (d * (1 - y * y),),
    "sigmoid": lambda d, y, a: (d * y * (1 - y),),
    "softplus": lambda d, y, a: (d * apply("sigmoid", a),),
    "erf": lambda d, y, a: (d * apply("exp", -(a * a)) * (2 / math.sqrt(math.pi)),),
    "sin": lambda d, y, a: (d * apply("cos", a),),
    "cos": lambda d, y, a: (-d * apply("sin", a),),
    "erfc": lambda d, y, a: (d * apply("exp", -(a * a)) * (-2 / math.sqrt(math.pi)),),
    "tan": lambda d, y, a: (d * (y * y + 1),),
    "asin": lambda d, y, a: (d * apply("rsqrt", 1 - a * a),),
    "acos": lambda d, y, a: (-d * apply("rsqrt", 1 - a * a),),
    "atan": lambda d, y, a: (d / (a * a + 1),),
    "atan2": lambda d, y, a, b: (d * b * _over_squares(a, b), -d * a * _over_squares(a, b)),
    "sinh": lambda d, y, a: (d * apply("cosh", a),),
    "cosh": lambda d, y, a: (d * apply("sinh", a),),
    "asinh": lambda d, y, a: (d * apply("rsqrt", a * a + 1),),
    "acosh": lambda d, y, a: (d * apply("rsqrt", a * a - 1),),
    "atanh": lambda d, y, a: (d / (1 - a * a),),
    "pow": lambda d, y, a, b: (
        where(equal(b, 0), 0, d * b * apply("pow", a, b - 1)),
        where(equal(a, 0) & (b >= 0), 0, d * y * apply("log", a)),
    ),
    "where": lambda d, y, condition, a, b: (None, where(condition, d, 0), where(condition, 0, d)),
    "sum": lambda d, y, a: (g.broadcast(d, a.shape),),
    "max": lambda d, y, a: (_shared_by_ties(d, y, a),),
    "cumsum": lambda d, y, a: (g.cumsum(d, y.detail[0], not y.detail[1]),),
    "gather": lambda d, y, a, index: (g.scatter(g.zeros(a), index, d, y.detail, "add"), None),
    "scatter": lambda d, y, base, index, new: (
        d if y.detail[1] == "add" else g.scatter(d, index, g.zeros(new), *y.detail),
        None,
        g.gather(d, index, y.detail[0]),
    ),
    "reshape": lambda d, y, a: (g.reshape(d, a.shape),),
    "arrange": lambda d, y, a: (_arranged_back(d, y.detail, a),),
    "cat": lambda d, y, *_: [g.cut(d, y.detail, at, at + p.shape[y.detail]) for p, at in g.parts(y)],
    "shear": lambda d, y, a: (g.node("shear", [d], d.shape, (-y.detail[0], -y.detail[1])),),
    "custom": lambda d, y, value, *rest: (None, *_own_shares(d, y.detail, rest)),
    "product": lambda d, y, vector, weight: (g.reshape(g.product(d, weight, True), vector.shape), None),
}


def _own_shares(d: Node, derivative: g.Derivative, rest: Sequence[Node]) -> list[Node]:
    values = d, *rest[len(derivative.shares) :]
    return g.substituted(derivative.shares, dict(zip(derivative.parameters, values, strict=True)))


def _over_squares(a: Node, b: Node) -> Node:
    return where(equal(a * a + b * b, 0), 0, 1 / (a * a + b * b))


def _shared_by_ties(d: Node, y: Node, a: Node) -> Node:
    tied = g.cast(equal(a, y), FLOAT)
    return tied * (d / g.fold("sum", tied, [y.detail]))


def _arranged_back(d: Node, sources: tuple[int | None, ...], source: Node) -> Node:
    summed = g.fold("sum", d, [axis for axis, origin in enumerate(sources) if origin is None])
    back = g.arrange(
        summed, source.shape, [sources.index(a) if a in sources else None for a in range(len(source.shape))]
    )
    # Whatever made the source may read its gradient many times, and is far quicker in the source's order.
    is_permuted = back.op == "arrange" and g.bare(back) is back
    return g.in_memory(back) if is_permuted and source.op != "input" else back


def _joined(whole: Node, pieces: list[tuple[Node, Node]]) -> Iterator[Node]:
    """The gradients of slices of `whole`, side by side, so that four gates cost no sums with zeros."""
    for axis in sorted({piece.detail[0] for piece, _ in pieces}):
        spans = [(p.detail[1], p.detail[1] + p.shape[axis], d) for p, d in pieces if p.detail[0] == axis]
        edges = sorted({0, whole.shape[axis], *(edge for low, high, _ in spans for edge in (low, high))})
        runs = []
        for start, stop in pairwise(edges):
            terms = [g.cut(d, axis, start - low, stop - low) for low, high, d in spans if low <= start < high]
            runs.append(g.total([g.zeros(whole, g.resized(whole.shape, axis, stop - start)), *terms]))
        yield g.cat(runs, axis)


def _shares(y: Node, d: Node) -> Iterator[tuple[Node, Node]]:
    for argument, share in zip(y.args, RULES[y.op](d, y, *y.args) if y.op in RULES else (), strict=False):
        if share is not None and argument.dtype == FLOAT:
            yield argument, share


def users(roots: Sequence[Node], stop: Callable[[Node], bool]) -> dict[Node, frozenset[int]]:
    """For each node, the numbers of the roots that send it a gradient."""
    found: dict[Node, frozenset[int]] = defaultdict(frozenset)
    for number, root in enumerate(roots):
        found[root] |= {number}
    for y in reversed(g.ordered(roots, stop)):
        if y in found and not stop(y):
            passes = y.args[:1] if y.op == "slice" else [argument for argument, _ in _shares(y, y)]
            weights = y.args[1:] if y.op == "product" else ()
            for argument in (*passes, *weights):
                found[argument] |= found[y]
    return dict(found)


def _unless_from_zero(share: Node, d: Node, y: Node) -> Node:
    """Zero where d is, and not NaN. Moving and adding give none, and a custom backward need not be linear."""
    if y.op == "custom" and share.shape == d.shape:
        return where(equal(d, 0) & ~equal(share, share), 0, share)
    multiplies = y.op in (*g.FUNCTIONS, "mul", "div", "fmod", "max") and share is not d
    return where(equal(d, 0), 0, share) if multiplies else share


def gradients(
    roots: Sequence[Node], seeds: Sequence[Node], stop: Callable[[Node], bool], local_guards: bool = False
) -> dict[Node, Node]:
    """Of each node that has one. None flows past a `stop` node. The seeds' kind is above all others.

    Autograd never visits a result that nobody uses, whereas a kernel gives it a seed of zeros, and zero times
    infinity is NaN. So what only some roots use passes on a gradient only if one of their seeds is not zero.
    With `local_guards` each element looks only at its own gradient, so that units need not meet.
    """
    using = users(roots, stop)
    alive = [g.reshape(g.fold("max", ~equal(s, 0), range(len(s.shape))), ()) for s in seeds]

    safe = set(seeds)

    def guarded(share: Node, y: Node, to: Node | None = None) -> Node:
        leaves = to is None or using[to] != using[y] or stop(to) or to.op in ("input", "product")
        if local_guards or len(using[y]) == len(roots) or not leaves or g.bare(share) in safe:
            return share
        return where(reduce(Node.__or__, [alive[root] for root in sorted(using[y])]), share, 0)

    terms: dict[Node, list[Node]] = defaultdict(list)
    pieces: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for root, seed in zip(roots, seeds, strict=True):
        terms[root].append(seed)
    found = {}
    for y in reversed(g.ordered(roots, stop)):
        if not terms[y] and not pieces[y]:
            continue
        d = g.total([*terms[y], *_joined(y, pieces[y])])
        if d.kind < seeds[0].kind:  # only the zeros beside a slice's gradient
            continue
        found[y] = d
        if stop(y):
            continue
        if y.op == "slice":
            pieces[y.args[0]].append((y, guarded(d, y, y.args[0])))
        elif y.op == "gather":  # guarded before it is spread over the table
            ((table, share),) = _shares(y, guarded(d, y))
            terms[table].append(share)
            safe.add(g.bare(share))
        else:
            for argument, share in _shares(y, d):
                if local_guards and len(using[y]) < len(roots):
                    share = _unless_from_zero(share, d, y)
                terms[argument].append(guarded(share, y, argument))
    return found
