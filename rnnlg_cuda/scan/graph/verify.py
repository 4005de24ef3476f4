"""Checks that each node of a row's graph has the type and shape that its operation gives."""

from collections.abc import Iterable

from rnnlg_cuda.kernels.signatures.scan import WEIGHT
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.nodes import BOOL, FLOAT, INT, Node
from rnnlg_cuda.scan.refusal import Refusal
from rnnlg_cuda.scan.sizes import BATCH, varies


class Malformed(Refusal):
    """The compiler's own fault. The cell runs as its loop."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the compiler made {what}, which is a fault of rnnlg-cuda and not of the cell")


def verify_graph(roots: Iterable[Node]) -> None:
    for x in g.ordered(roots):
        sized = all(size > 0 and size % BATCH for size in x.shape)
        if not (sized and x.dtype in g.TYPES and _is_well_formed(x)):
            arguments = ", ".join(f"{arg.dtype}{list(arg.shape)}" for arg in x.args)
            raise Malformed(f"an ill-formed {x.op}({arguments}) → {x.dtype}{list(x.shape)}")


def _is_well_formed(x: Node) -> bool:
    if x.op in ("input", "tensor", "constant", "size", "positions"):
        return not x.args
    first, types, rank = x.args[0], [arg.dtype for arg in x.args], len(x.shape)
    if x.op in g.SIGNATURES:
        *_, last = operands = types[x.op == "where" :]
        alike = (
            set(operands) == {last} and last in g.SIGNATURES[x.op] and (x.op != "where" or types[0] == BOOL)
        )
        result = BOOL if x.op in g.COMPARISONS else last
        return alike and x.dtype == result and all(arg.shape == x.shape for arg in x.args)
    if x.op == "cast":
        return first.shape == x.shape and BOOL != x.dtype != first.dtype
    if first.dtype != x.dtype:
        return False
    match x.op:
        case "arrange":
            taken = [(axis, size) for axis, size in zip(x.detail, x.shape, strict=True) if axis is not None]
            return sorted(taken) == [(axis, first.shape[axis]) for axis in g.long_axes(first.shape)]
        case "reshape":
            return first.size == x.size
        case "slice":
            axis, start = x.detail
            inside = not varies(first.shape[axis]) and 0 <= start <= first.shape[axis] - x.shape[axis]
            return inside and g.resized(first.shape, axis, x.shape[axis]) == x.shape
        case "cat":
            sides = {g.resized(y.shape, x.detail, 1) for y in (x, *x.args)}
            length = sum(piece.shape[x.detail] for piece in x.args)
            return len(sides) == len(set(types)) == 1 and length == x.shape[x.detail]
        case "gather":
            table, index = g.resized(first.shape, x.detail, 1), x.args[1].shape
            return types[1] == INT and all(_broadcasts(shape, x.shape) for shape in (table, index))
        case "scatter":
            _, places, new = x.args
            fits = places.shape == new.shape and _broadcasts(g.resized(x.shape, x.detail[0], 1), new.shape)
            return fits and first.shape == x.shape and types[1:] == [INT, x.dtype]
        case "sum" | "max":
            return x.shape == g.resized(first.shape, x.detail, 1) and (x.op, x.dtype) != ("sum", BOOL)
        case "cumsum":
            return first.shape == x.shape and x.dtype != BOOL and 0 <= x.detail[0] < rank
        case "shear" | "custom":
            return first.shape == x.shape and x.dtype == FLOAT
        case "product":
            weight = x.args[1]
            sizes = (first.size, x.size) if x.detail else (x.size, first.size)
            return weight.kind == WEIGHT and weight.shape == sizes and types == [FLOAT, FLOAT]
    return False


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) == len(to) and all(size in (1, wanted) for size, wanted in zip(shape, to, strict=True))
