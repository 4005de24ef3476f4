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


RULES: dict[str, Callable[..., Any]] = {
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": _inverse,
    "linalg_cholesky_ex": _cholesky,
}
