"""Turns the graph of a whole batch into that of one row, or finds that the rows mix.

Row b of each result may need only row b of x and of the state. That demand is carried back through each
primitive, as the place of the batch among a value's axes. Whatever else it reaches, such as a context or a
mask, is cut into rows at that place. No value is looked at.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from rnnlg_cuda.kernels.signatures.scan import ROW, SHARED, STATE, TOKEN, WEIGHT
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.moving import unsqueezed
from rnnlg_cuda.scan.graph.nodes import FLOAT, Fault, Node
from rnnlg_cuda.scan.refusal import Origin, Refusal, Unsteady, mixes_rows, no_rule, not_by_rows
from rnnlg_cuda.scan.sizes import BATCH, Shape, varies

MOST_PRODUCTS = 16  # into which one product of stacks is split


class Rows(NamedTuple):
    """Along `axis`, each row has runs of `inner` elements, such as heads that were merged with the batch."""

    axis: int
    inner: int


Demand = Rows | None  # None: the whole value, which is then the same for every row
LEADING = Rows(0, 1)


class Source(NamedTuple):
    """Where an input comes from. The last three fields cut a weight (N,K) out of the value."""

    value: int  # its number in the template
    rows: Demand = None
    layer: int | None = None
    transposed: bool = False
    columns: tuple[int, int] | None = None


class OneRow(NamedTuple):
    """If there are `faults`, one more tensor ends the state: 0, or 1 + the number of the first that arose."""

    sources: dict[Node, Source]
    state: list[Node]
    ends: list[Node]
    outputs: list[Node]
    faults: list[Fault]
    conditions: list[Node]  # on the whole batch, in terms of
    parts: dict[
        Node, str
    ]  # these inputs. Each is the sum or the max, over the rows, of one of the last outputs

    @property
    def own(self) -> int:
        """How many of the outputs are the cell's."""
        return len(self.outputs) - len(self.parts)


def for_one_row(
    state: Sequence[Node],
    ends: Sequence[Node],
    outputs: Sequence[Node],
    conditions: Sequence[Node],
    B: int,
    *,
    unused: Sequence[Node],
    xs: Collection[int],
    with_rows: Collection[int],
    transposes: Mapping[int, int],
    origins: Mapping[Node, Origin | None],
) -> OneRow:
    if any(x.shape[:1] != (B,) for x in outputs):
        raise Refusal("one of its outputs has no row for each of the batch's", "put the batch first")
    work = _Cutting(B, state, xs, with_rows, transposes, origins)
    made = work.cut([*state, *ends, *outputs])
    old, new, results = made[: len(state)], made[len(state) : 2 * len(state)], made[2 * len(state) :]
    work.cut(unused, [work.leading if x.shape[:1] == (B,) else None for x in unused])  # for their faults
    conditions = [work.from_parts(condition) for condition in conditions]
    results += [part for _, part in work.parts.values()]
    if work.faults:
        code = before = g.node("input", shape=(1,), detail=(STATE, len(state)), dtype=FLOAT)
        for number, bad in enumerate(work.faults, 1):
            anywhere = g.reshape(g.fold("max", bad, range(len(bad.shape))), (1,))
            code = g.where(anywhere & g.equal(code, 0), number, code)
        old, new = [*old, before], [*new, code]
    used = set(g.ordered([*new, *results]))
    sources = {x: source for source, x in work.inputs.items() if x in used}
    return OneRow(
        sources,
        old,
        new,
        results,
        list(work.faults.values()),
        conditions,
        {x: how for x, (how, _) in work.parts.items()},
    )


class _Cutting:
    """With B = 1 the graph is that of one row already, and only its products and checks are rewritten."""

    def __init__(
        self,
        B: int,
        state: Sequence[Node],
        xs: Collection[int],
        with_rows: Collection[int],
        transposes: Mapping[int, int],
        origins: Mapping[Node, Origin | None],
    ) -> None:
        self.B, self.state, self.xs, self.with_rows = B, list(state), xs, with_rows
        self.transposes, self.origins = transposes, origins
        self.leading = None if B == 1 else LEADING
        self.inputs: dict[Source, Node] = {}
        self.sources: dict[Node, Source] = {}
        self.faults: dict[Node, Fault] = {}
        self.parts: dict[Node, tuple[str, Node]] = {}
        self.in_parts: dict[Node, Node] = {}

    def from_parts(self, x: Node) -> Node:
        """A small value of the whole batch, such as `mask.any()`, in terms of what each row gives to it."""
        if x not in self.in_parts:
            self.in_parts[x] = self._from_parts(x)
        return self.in_parts[x]

    def _from_parts(self, x: Node) -> Node:
        if x.op in ("constant", "size", "positions"):
            return x
        tries: list[tuple[str, Node, Demand]] = [("max", x, None)]  # if it is the same for every row
        if x.op in g.REDUCTIONS and x.args[0].shape[x.detail] % self.B == 0:
            inner = x.args[0].shape[x.detail] // self.B
            tries += [(x.op, x.args[0], Rows(x.detail, size)) for size in dict.fromkeys((inner, 1))]
        for how, whole, rows in tries:
            with suppress(Refusal):
                (part,) = self.cut([whole], [rows])
                part = part if rows is None else g.fold(how, part, [rows.axis])
                made = g.node("input", (), x.shape, (TOKEN, -1 - len(self.parts)), x.dtype)
                self.parts[made] = how, g.reshape(g.apply("detach", part), (1, x.size))
                return made
        if not x.args or x.op in ("matmul", "missing") or any(arg.size % BATCH == 0 for arg in x.args):
            raise mixes_rows().at(self.origins.get(x))
        return g.remade(x, [self.from_parts(arg) for arg in x.args], x.shape, x.detail)

    def cut(self, roots: Sequence[Node], wanted_of_roots: Sequence[Demand] | None = None) -> list[Node]:
        order = g.ordered(roots)
        first = list(zip(roots, wanted_of_roots or [self.leading] * len(roots), strict=True))
        # For each node and demand: the operation that first lost sight of the rows, if one has.
        demands: dict[Node, dict[Demand, Node | None]] = defaultdict(dict)
        passed: dict[tuple[Node, Demand], Sequence[Demand]] = {}
        for root, rows in first:
            demands[root][rows] = None
        for x in reversed(order):
            for rows, culprit in demands[x].items():
                try:
                    passed[x, rows] = self.demands_of(x, rows)
                except Refusal as refusal:
                    raise refusal.at(self.origins.get(culprit or x)) from None
                for arg, wanted in zip(x.args, passed[x, rows], strict=True):
                    demands[arg].setdefault(wanted, self.blamed(x, arg, wanted, culprit))
        made: dict[tuple[Node, Demand], Node] = {}
        for x in order:
            for rows in demands[x]:
                args = [made[pair] for pair in zip(x.args, passed[x, rows], strict=True)]
                try:
                    made[x, rows] = self.remade(x, rows, args)
                except Refusal as refusal:
                    raise refusal.at(self.origins.get(x)) from None
        return [made[pair] for pair in first]

    def blamed(self, x: Node, arg: Node, wanted: Demand, culprit: Node | None) -> Node | None:
        """The likeliest cause, should this demand not be met further back."""
        if wanted == self.leading:
            return None
        takes_the_batch = wanted is None and x.op not in g.SIGNATURES and self.B in arg.shape
        return x if culprit is None or takes_the_batch else culprit

    def demands_of(self, x: Node, rows: Demand) -> Sequence[Demand]:
        if x.op == "missing":
            raise no_rule("a second result of {}")
        if x.op == "input" and (x.kind == STATE or x.detail[1] in self.xs) and rows != self.leading:
            raise mixes_rows()
        if rows is None:
            return [None] * len(x.args)
        axis, run = rows.axis, rows.inner * self.B

        def unless_broadcast(arg: Node) -> Demand:
            return None if arg.shape[axis] == 1 else rows

        match x.op:
            case "arrange":
                return [None if x.detail[axis] is None else Rows(x.detail[axis], rows.inner)]
            case "reshape":
                return [self.regrouped(rows.inner * math.prod(x.shape[axis + 1 :]), x.args[0].shape)]
            case "slice":
                whole = x.detail[0] != axis or not (x.detail[1] % run or x.args[0].shape[axis] % run)
            case "cat":
                whole = x.detail != axis or not any(piece.shape[axis] % run for piece in x.args)
            case "gather":
                return [
                    None if axis == x.detail else unless_broadcast(x.args[0]),
                    unless_broadcast(x.args[1]),
                ]
            case "scatter" | "cumsum":
                whole = x.detail[0] != axis
            case "open_custom":
                alike = [arg.shape == x.shape for arg in x.args]
                whole = all(
                    same or arg.shape[:1] == (self.B,) for same, arg in zip(alike, x.args, strict=True)
                )
                if whole:
                    return [rows if same else LEADING for same in alike]
            case "shear":
                whole = axis < len(x.shape) - 2
            case "matmul":
                from_the_end = len(x.shape) - axis
                if from_the_end <= 2:
                    return [rows, None] if from_the_end == 2 else [None, rows]
                return [unless_broadcast(arg) for arg in x.args]
            case _:
                whole = x.op != "positions"
        if not whole:
            raise mixes_rows()
        return [rows] * len(x.args)

    def regrouped(self, stride: int, shape: Shape) -> Rows:
        """Where the rows are in `shape`, if one follows another after `stride` elements."""
        for axis, size in enumerate(shape):
            inner, rest = divmod(stride, math.prod(shape[axis + 1 :]))
            if not rest and size % (inner * self.B) == 0:
                return Rows(axis, inner)
        raise mixes_rows()

    def remade(self, x: Node, rows: Demand, args: list[Node]) -> Node:
        shape = x.shape if rows is None else g.resized(x.shape, rows.axis, x.shape[rows.axis] // self.B)
        sizes = (*shape, x.detail) if x.op == "size" else shape
        if any(size % BATCH == 0 for size in sizes if size):
            raise Unsteady("what it does in {} depends on the size of the batch")
        match x.op:
            case "input" if x.kind == STATE:
                return g.node("input", shape=shape, detail=(STATE, self.state.index(x)), dtype=x.dtype)
            case "input":
                by_row = rows is not None or (self.B == 1 and x.detail[1] in self.with_rows)
                kind = ROW if x.kind == SHARED and by_row else x.kind
                return self.input(kind, Source(x.detail[1], rows), shape, x.dtype)
            case "detach":
                return g.apply("detach", args[0])
            case "checked":
                self.faults.setdefault(args[1], x.detail._replace(origin=self.origins.get(x)))
                return args[0]
            case "matmul":
                return self.product(*args)
            case "seed":
                return g.node("seed", (), shape, (x.detail, rows), x.dtype)
            case "open_custom":
                value, seed, *rest = args
                if max(arg.kind for arg in (value, *rest[: len(rest) // 2])) < TOKEN or (
                    rows is None and self.B != 1
                ):
                    raise not_by_rows()
                shares = rest[len(rest) // 2 :]
                if any(y.op == "seed" and y is not seed for y in g.ordered(shares)):
                    raise mixes_rows()
                return g.custom(value, seed, rest[: len(rest) // 2], shares)
            case "slice" if rows is not None and rows.axis == x.detail[0]:
                return g.remade(x, args, shape, (rows.axis, x.detail[1] // self.B))
        return g.remade(x, args, shape, x.detail)

    def input(self, kind: int, source: Source, shape: Shape, dtype: str = FLOAT) -> Node:
        if source not in self.inputs:
            self.inputs[source] = g.node("input", shape=shape, detail=(kind, len(self.inputs)), dtype=dtype)
            self.sources[self.inputs[source]] = source
        return self.inputs[source]

    def product(self, a: Node, b: Node) -> Node:
        seeded = any(
            x.op == "seed" for x in g.ordered([a, b])
        )  # a custom backward has no products of its own
        for weight, other, on_the_right in () if seeded else ((b, a, True), (a, b, False)):
            if weight.op == "input" and (weight.kind, weight.dtype) == (SHARED, FLOAT):
                order = [*range(len(other.shape) - 2), *((-2, -1) if on_the_right else (-1, -2))]
                order = [axis % len(order) for axis in order]
                vectors = g.permute(other, order)
                fixed = not varies(vectors.size * weight.size) and weight.shape[:-2] == other.shape[:-2]
                if fixed and math.prod(vectors.shape[:-1]) <= MOST_PRODUCTS:
                    return g.permute(self.products(vectors, weight, on_the_right), order)
        if any(x.kind == TOKEN and self.is_shared(x) for x in (a, b)):
            raise Refusal("it makes a new weight matrix at every step, for {}", "make it before the loop")
        found = g.fold("sum", unsqueezed(a, -1) * unsqueezed(b, -3), [len(a.shape) - 1])
        return g.reshape(found, (*found.shape[:-2], found.shape[-1]))

    def is_shared(self, x: Node) -> bool:
        """Whether every row would compute the same."""
        inputs = (self.sources.get(y) for y in g.ordered([x]) if y.op == "input")
        return self.B != 1 and all(source is not None and source.rows is None for source in inputs)

    def products(self, vectors: Node, weight: Node, transposed: bool) -> Node:
        *layers, count, K = vectors.shape
        N, flat = weight.shape[-1 if transposed else -2], g.reshape(vectors, (vectors.size,))
        value = self.sources[weight].value
        if value in self.transposes:
            value, transposed = self.transposes[value], not transposed
        found = [
            self.split(
                g.cut(flat, 0, i * K, (i + 1) * K),
                Source(value, None, i // count if layers else None, transposed),
                N,
            )
            for i in range(vectors.size // K)
        ]
        return g.reshape(g.cat(found, 0), (*layers, count, N))

    def split(self, vector: Node, weight: Source, N: int) -> Node:
        """W·[x, h] as two products, so that the one with x can leave the loop."""
        whole = g.bare(vector)
        joined = whole.op == "cat" and whole.shape[whole.detail] == whole.size
        terms, start = [], 0
        for _, run in groupby(whole.args if joined else [whole], lambda piece: piece.kind):
            part = g.cat(list(run), whole.detail) if joined else whole
            columns, start = (start, start + part.size), start + part.size
            matrix = self.input(WEIGHT, weight._replace(columns=columns), (N, part.size))
            terms.append(g.product(part, matrix))
        return g.total(terms)
