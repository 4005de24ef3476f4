"""Rewrites a graph for weights that will never change: it computes all that depends on them alone, and packs
each matrix for the prelude's `multiply`."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rnnlg_cuda.kernels.signatures.scan import SHARED, WEIGHT
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.interpret import interpret
from rnnlg_cuda.scan.graph.moving import padded
from rnnlg_cuda.scan.graph.nodes import FLOAT, INT, Node
from rnnlg_cuda.scan.sizes import varies

PANEL, WORD = 16, 4  # the columns that lie side by side, and the int8 weights in 32 bits
FEWEST_COLUMNS = 8  # of a matrix that is packed. Dot products suit a narrower one
MOVES = ("arrange", "slice", "reshape", "cat", "shear")
MOST_PIECES = 16  # of a `cat` that is copied piece by piece


def _axes_of(factor: Node) -> set[int]:
    """Those along which it changes."""
    long = g.long_axes(factor.shape)
    return {axis for axis in long if factor.op != "arrange" or factor.detail[axis] is not None}


def _along(factor: Node, axes: Sequence[int]) -> Node:
    """With these axes only. It must not change along the others."""
    shape = tuple(factor.shape[axis] for axis in axes)
    return g.arrange(factor, shape, axes)


class Folding:
    """`arrays` holds the value of each constant that a rewritten graph loads."""

    def __init__(self, constants: Mapping[Node, Tensor], int8: bool) -> None:
        self.known, self.int8 = dict(constants), int8
        self.arrays: dict[Node, Tensor] = {}
        self._by_content: dict[tuple[object, ...], Node] = {}
        self._is_constant: dict[Node, bool] = {}

    def __call__(self, roots: Sequence[Node]) -> list[Node]:
        made: dict[Node, Node] = {}
        for x in g.ordered(roots):
            made[x] = self.simplified(x, [made[arg] for arg in x.args])
        roots, made = [made[root] for root in roots], {}
        for x in g.ordered(roots, self.is_constant):
            if self.is_constant(x):
                made[x] = self.folded(x)
            else:
                made[x] = g.node(x.op, [made[arg] for arg in x.args], x.shape, x.detail, x.dtype)
        return [made[root] for root in roots]

    def is_constant(self, x: Node) -> bool:
        known = self._is_constant
        for y in g.ordered([x], known.__contains__):
            if y not in known:
                steady = y.kind <= SHARED and y.op != "size" and not varies(y.size)
                known[y] = steady and all(known[arg] for arg in y.args)
        return known[x]

    def value(self, x: Node) -> Tensor:
        return interpret([x], self.known, {}, torch.empty(0, dtype=torch.float32))[0].reshape(x.shape)

    def array(self, tensor: Tensor, kind: int = SHARED) -> Node:
        """Equal ones are kept once."""
        tensor = tensor.contiguous()
        key = kind, tensor.dtype, tuple(tensor.shape), tensor.numpy().tobytes()
        if key not in self._by_content:
            dtype = FLOAT if tensor.is_floating_point() else g.BOOL if tensor.dtype == torch.bool else INT
            x = g.node("input", (), tuple(tensor.shape), (kind, -1 - len(self.arrays)), dtype)
            self._by_content[key], self.arrays[x], self.known[x] = x, tensor, tensor[None, None]
        return self._by_content[key]

    def folded(self, x: Node) -> Node:
        if x.kind == WEIGHT or x.op in ("constant", "positions"):
            return x
        if x.op == "arrange" and (x.size > x.args[0].size or x.args[0].op == "positions"):
            return g.arrange(self.folded(x.args[0]), x.shape, x.detail)
        tensor = self.value(x)
        if x.size > 1:
            return g.reshape(self.array(tensor.flatten()), x.shape)
        return g.broadcast(g.node("constant", detail=repr(tensor.item() * 1), dtype=x.dtype), x.shape)

    def simplified(self, x: Node, args: list[Node]) -> Node:
        if x.op in ("detach", "custom"):
            return args[0]
        if x.op == "where" and args[1] is args[2]:  # they differed only in their gradients
            return args[1]
        if x.op == "product":
            rows = g.reshape(args[0], (1, args[0].size))
            return g.reshape(self.product(rows, self.known[args[1]]), x.shape)
        if x.op == "slice":  # as it is, since it may take a length's part of the greatest
            return g.node(x.op, args, x.shape, x.detail)
        x = g.remade(x, args, x.shape, x.detail)
        if self.is_constant(x):
            return x
        if (x.op, x.dtype) == ("sum", FLOAT) and x.args[0].op == "mul":
            return self.contraction(x)
        return self.by_a_table(x) if x.op == "cat" and len(x.args) > MOST_PIECES else x

    def contraction(self, x: Node) -> Node:
        """A sum of products with a constant, such as a convolution, is a product with a matrix."""
        inner, (other, weight) = x.detail, sorted(x.args[0].args, key=self.changes_not)
        if not self.changes_not(weight) or _axes_of(weight) & _axes_of(other) != {inner}:
            return x
        columns = sorted(_axes_of(weight) - {inner})
        rows = [axis for axis in range(len(x.shape)) if axis not in columns and axis != inner]
        M, N = (math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns))
        matrix, K = _along(weight, [*columns, inner]), weight.shape[inner]
        if N < FEWEST_COLUMNS or not self.is_constant(matrix):
            return x
        operand = g.reshape(_along(other, [*rows, inner]), (M, K))
        moves = g.ordered([operand], lambda y: y.op not in MOVES)
        if any(y.op == "shear" or (y.op == "cat" and y.detail < len(y.shape) - 1) for y in moves):
            operand = self.by_a_table(operand)
        order = [*rows, *columns, inner]
        found = self.product(operand, self.value(matrix).reshape(N, K))
        found = g.reshape(found, tuple(x.shape[axis] for axis in order))
        return g.permute(found, [order.index(axis) for axis in range(len(order))])

    def changes_not(self, factor: Node) -> bool:
        return self.is_constant(factor.args[0] if factor.op == "arrange" else factor)

    def by_a_table(self, x: Node) -> Node:
        """Many small moves, as for a convolution's windows, become one look-up of each element's place."""
        nodes = g.ordered([x], lambda y: y.op not in MOVES)
        if x.dtype != FLOAT or any(varies(y.size) for y in nodes):
            return x
        sources, places, start = [y for y in nodes if y.op not in MOVES], {}, 1  # the place 0 holds a zero
        for y in sources:
            places[y] = torch.arange(start, start + y.size).view(1, 1, *y.shape)
            start += y.size
        (index,) = interpret([x], places, {}, torch.empty(0))
        flat = g.cat([g.zeros(x, (1,)), *(g.reshape(y, (y.size,)) for y in sources)], 0)
        return g.reshape(g.gather(flat, self.array(index.flatten()), 0), x.shape)

    def product(self, rows: Node, matrix: Tensor) -> Node:
        """(M,K) times the transpose of (N,K)."""
        (M, K), N, source = rows.shape, len(matrix), g.bare(rows)
        if N < FEWEST_COLUMNS or K == 1 or self.is_constant(rows):
            terms = g.reshape(rows, (M, 1, K)) * self.array(matrix[None])
            return g.reshape(g.fold("sum", terms, [2]), (M, N))
        if M == 1 and source.op == "gather" and source.args[1].size == 1 and self.is_constant(source.args[0]):
            # A product with an embedding is an embedding too, if that is not much larger.
            table = self.value(source.args[0]).movedim(source.detail, 0).reshape(-1, K)
            if len(table) * N <= table.numel() + matrix.numel() // (WORD if self.int8 else 1):
                products = (table.double() @ matrix.double().T).float()
                return g.gather(self.array(products), g.reshape(source.args[1], (1, 1)), 0)
        scale, matrix = None, F.pad(matrix, (0, 0, 0, -N % PANEL))
        if self.int8 and matrix.isfinite().all():
            (matrix, scale), rows = _in_words(matrix), padded(rows, (0, -K % WORD))
        panels = self.array(matrix.unflatten(0, (-1, PANEL)).transpose(1, 2), WEIGHT)
        found = g.cut(g.node("product", [g.bare(rows), panels], (M, len(matrix))), 1, 0, N)
        return found if scale is None else found * self.array(scale[:N])


def _in_words(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Rounded to int8, four to a word with the first lowest, and a scale for each row."""
    scale = (matrix.abs().amax(1) / 127).clamp(min=torch.finfo(torch.float32).tiny)
    whole = F.pad((matrix / scale[:, None]).round().long(), (0, -matrix.shape[1] % WORD))
    return ((whole.unflatten(1, (-1, WORD)) & 255) << 8 * torch.arange(WORD)).sum(2), scale
