"""Rules for small solves, inverses and Cholesky factors, unrolled a column at a time.

Each column's work reads the last one's several times, so that is stored and not computed again.
"""

from collections.abc import Callable
from typing import Any

import torch

from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.elementwise import detach, magnitude, sqrt
from rnnlg_cuda.scan.graph.moving import joined, sliced, transposed, unsqueezed
from rnnlg_cuda.scan.graph.nodes import Node, equal, where
from rnnlg_cuda.scan.graph.reducing import argmax
from rnnlg_cuda.scan.refusal import no_rule

LARGEST = 12


def _order(matrix: Node) -> int:
    if matrix.shape[-1] > LARGEST:
        raise no_rule(f"{{}} on a matrix of more than {LARGEST} rows")
    return matrix.shape[-1]


def _solved(a: Node, b: Node) -> Node:
    """Gauss-Jordan elimination, with the largest element of each column as its pivot."""
    n, layers = _order(a), g.joint_shape([a, b])[:-2]
    both = joined([g.broadcast(x, (*layers, *x.shape[-2:])) for x in (a, b)], -1)
    axis = len(both.shape) - 2
    rows = g.positions(both.shape, axis)
    for k in range(n):
        column = sliced(both, -1, 0, 1)
        best = argmax(where(rows < k, -1, magnitude(column)), axis)
        both = g.in_memory(
            g.gather(both, where(equal(rows, k), best, where(equal(rows, best), k, rows)), axis)
        )
        pivot, rest = sliced(sliced(both, -2, k, k + 1), -1, 0, 1), sliced(both, -1, 1)
        pivot = g.checked(pivot, equal(pivot, 0), torch.linalg.LinAlgError, "the matrix is singular")
        row = sliced(rest, -2, k, k + 1) / pivot
        both = g.in_memory(where(equal(rows, k), row, rest - sliced(both, -1, 0, 1) * row))
    return both


def _solve(a: Node, b: Node, left: bool = True, check_errors: bool = False) -> tuple[Node]:
    if not left:
        raise no_rule("{} from the right")
    are_vectors = len(b.shape) == 1 or b.shape == a.shape[:-1]
    return (_solved(a, unsqueezed(b, -1) if are_vectors else b),)


def _inverse(a: Node, check_errors: bool = False) -> tuple[Node]:
    square = a.shape[-2:]
    return (_solved(a, g.cast(equal(g.positions(square, 0), g.positions(square, 1)), g.FLOAT)),)


def _cholesky(a: Node, upper: bool = False, check_errors: bool = False) -> tuple[Node]:
    """It reads one triangle, but as in torch both share the gradient."""
    a, axis = transposed(a, -1, -2) if upper else a, len(a.shape) - 2
    symmetric, rows = (a + transposed(a, -1, -2)) * 0.5, g.positions(a.shape, axis)
    rest, columns = g.in_memory(detach(a) + (symmetric - detach(symmetric))), []
    for k in range(_order(a)):
        first = sliced(rest, -1, 0, 1)
        pivot = sliced(first, -2, k, k + 1)
        pivot = g.checked(
            pivot, ~(pivot > 0), torch.linalg.LinAlgError, "the matrix is not positive-definite"
        )
        columns.append(g.in_memory(where(rows < k, 0, first / sqrt(pivot))))
        if rest.shape[-1] > 1:
            across = transposed(sliced(columns[-1], -2, k + 1), -1, -2)
            rest = g.in_memory(sliced(rest, -1, 1) - columns[-1] * across)
    factor = joined(columns, -1)
    return (transposed(factor, -1, -2) if upper else factor,)


def _substituted(a: Node, b: Node, upper: bool, unit: bool = False) -> Node:
    """Solves with one triangle of `a`, and reads nothing of the other."""
    n, layers = _order(a), g.joint_shape([a, b])[:-2]
    rest, solved = g.broadcast(b, (*layers, *b.shape[-2:])), {}
    for k in reversed(range(n)) if upper else range(n):
        column = sliced(a, -1, k, k + 1)
        row = sliced(rest, -2, k, k + 1) if upper else sliced(rest, -2, 0, 1)
        solved[k] = g.in_memory(row if unit else row / sliced(column, -2, k, k + 1))
        if len(solved) < n:
            rest = sliced(rest, -2, 0, k) if upper else sliced(rest, -2, 1)
            column = sliced(column, -2, 0, k) if upper else sliced(column, -2, k + 1)
            rest = g.in_memory(rest - column * solved[k])
    return joined([solved[k] for k in range(n)], -2)


def _solve_triangular(
    a: Node, b: Node, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Node:
    if left:
        return _substituted(a, b, upper, unitriangular)
    found = _substituted(transposed(a, -1, -2), transposed(b, -1, -2), not upper, unitriangular)
    return transposed(found, -1, -2)


def _cholesky_solve(b: Node, factor: Node, upper: bool = False) -> Node:
    """It reads one triangle, but as in torch the gradient is that of solving with the whole of L·Lᵀ."""
    whole = transposed(factor, -1, -2) if upper else factor
    square = whole.shape[-2:]
    lower = where(g.positions(square, 0) < g.positions(square, 1), 0, whole)

    def solved(b: Node) -> Node:
        return _substituted(transposed(lower, -1, -2), _substituted(lower, b, upper=False), upper=True)

    def change(m: Node) -> Node:
        """Zeros, with the derivative of m·mᵀ."""
        half = g.fold("sum", unsqueezed(m - detach(m), -2) * unsqueezed(detach(m), -3), [len(m.shape)])
        return g.reshape(half, m.shape) + transposed(g.reshape(half, m.shape), -1, -2)

    unread = unsqueezed(change(whole) - change(lower), -1) * unsqueezed(detach(solved(b)), -3)
    correction = g.fold("sum", unread, [len(unread.shape) - 2])
    return solved(b - g.reshape(correction, (*unread.shape[:-2], unread.shape[-1])))


RULES: dict[str, Callable[..., Any]] = {
    "_linalg_solve_ex": _solve,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve": _cholesky_solve,
    "linalg_inv_ex": _inverse,
    "linalg_cholesky_ex": _cholesky,
}
