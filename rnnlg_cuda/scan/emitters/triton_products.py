"""Emits a Triton program's products with weights, whose results it then holds like those of a nest.

Operands are rounded to the weights' dtype, and sums are float32. Without tensor cores, forward gets its
weights transposed: see `kernels.triton.tiles.arranged`.
"""

from collections.abc import Sequence

from rnnlg_cuda.scan.emitters.triton_nests import Program, Tile
from rnnlg_cuda.scan.graph.nodes import FLOAT, Node
from rnnlg_cuda.scan.planning.launches import NARROWEST, padded
from rnnlg_cuda.scan.planning.nests import Address, Nest, Store
from rnnlg_cuda.scan.planning.splits import MOST_PIECES

BYTES = {"ieee": 4, "tf32": 4, "float16": 2, "bfloat16": 2}
SLICE_BYTES = 24 * 1024  # of both operands. Three slices are in flight, and the smallest cards have 99 KB


def _piece(x: Node, start: int) -> Address:
    return Address(x, FLOAT, (start,) * bool(start), (1,))


def _dot(left: str, right: str, total: str, precision: str) -> str:
    if BYTES[precision] == 2:
        return f"{total} = tl.dot({left}.to(tl.{precision}), {right}, {total})"
    left = f"op.to_tf32({left})" if precision == "tf32" else left
    return f'{total} = tl.dot({left}, {right}, {total}, input_precision="{precision}")'


def _weights(number: int, x: Node, precision: str, k: str, n: str, masks: Sequence[str]) -> str:
    """Loads the tile of rows k and columns n."""
    depth, columns = x.args[0].size, x.size
    if depth * columns >= 2**31:
        k, n = f"({k}).to(tl.int64)", f"({n}).to(tl.int64)"
    is_by_depth = x.detail or precision == "ieee"
    pointers = f"weight{number} + " + (
        f"({k}) * {columns} + ({n})" if is_by_depth else f"({k}) + ({n}) * {depth}"
    )
    loaded = f"tl.load({pointers}, {' & '.join(masks)}, other=0)" if masks else f"tl.load({pointers})"
    return f"op.to_tf32({loaded})" if precision == "tf32" else loaded


def _keep(program: Program, tile: Tile, x: Node, start: int, total: str) -> None:
    program.store(tile, Store("set", _piece(x, start), 0), total, [0])


def streamed(program: Program, number: int, x: Node, precision: str) -> None:
    """The program's columns of each gate. An earlier launch wrote the operand."""
    code, kernel, K = program.code, program.kernel, x.args[0].size
    tile, starts = program.tile(Nest(kernel.sizes)), range(0, x.size, kernel.sizes[0])
    depth = 16
    if precision != "ieee" and K % 8 == 0 and x.size % 8 == 0:  # deep slices spill without vector loads
        row_bytes = 4 * kernel.rows + BYTES[precision] * kernel.blocks[0] * len(starts)
        room = SLICE_BYTES // 2 if precision == "tf32" else SLICE_BYTES  # whose rounding takes registers
        depth = max(min(padded(room // row_bytes + 1) // 2, padded(K) // 2), 16)
    totals = [code.let(f"tl.zeros({tile.shape([0])}, tl.float32)", "s") for _ in starts]
    rows, first = code.let(program.memory.base(x.args[0], program.step)[0], "p"), code.name("j")
    program.loaded.add(x.args[0])
    live = program.step.live
    # A tile with no live row reads no weights, so ragged batches get cheaper as they empty.
    with code.block(f"for {first} in range(0, tl.max({live}.to(tl.int32)) * {K}, {depth})"):
        k = code.let(f"{first} + tl.arange(0, {depth})", "i")
        mask = f"{live}[:, None]" + f" & ({k}[None, :] < {K})" * bool(K % depth)
        left = code.let(f"tl.load({rows}[:, None] + {k}[None, :], {mask}, other=0)")
        masks = [*tile.inside.values(), *[f"({k}[:, None] < {K})"] * bool(K % depth)]
        for start, total in zip(starts, totals, strict=True):
            right = _weights(number, x, precision, f"{k}[:, None]", f"{tile.index[0]} + {start}", masks)
            code.add(_dot(left, code.let(right), total, precision))
    for start, total in zip(starts, totals, strict=True):
        _keep(program, tile, x, start, total)
    code.add("")


def _width(x: Node, nests: Sequence[Nest]) -> int:
    """Of the pieces in which nests use x, such as gates. Pieces of that width can stay in registers."""
    for nest in nests:
        arrays = [address.array for address in (*nest.loads(), *(store.address for store in nest.stores))]
        if x in arrays and len(nest.sizes) == 1 and x.size % nest.size == 0:
            return nest.size if x.size <= nest.size * MOST_PIECES else x.size
    return x.size


def resident_elements(x: Node, nests: Sequence[Nest]) -> int:
    sizes = [y.size // _width(y, nests) * max(padded(_width(y, nests)), NARROWEST) for y in (x, x.args[0])]
    return sizes[0] * sizes[1]


def resident(program: Program, number: int, x: Node, precision: str) -> None:
    """All columns, with weights that are loaded once."""
    code, operand = program.code, x.args[0]
    deep, wide = (
        program.tile(Nest((_width(y, program.kernel.nests),)), NARROWEST, whole=True) for y in (operand, x)
    )
    lefts = {}
    for first in range(0, operand.size, deep.sizes[0]):
        left = program.load(deep, _piece(operand, first), [0])
        lefts[first] = code.let(f"tl.where({deep.inside[0]}, {left}, 0)") if deep.inside else left
    k = code.fixed(f"tl.arange(0, {deep.blocks[0]})[:, None]", "i")
    masks = [*wide.inside.values(), *[f"({k} < {deep.sizes[0]})"] * bool(deep.inside)]
    for start in range(0, x.size, wide.sizes[0]):
        total = code.let(f"tl.zeros({wide.shape([0])}, tl.float32)", "s")
        for first, left in lefts.items():
            right = _weights(number, x, precision, f"{k} + {first}", f"{wide.index[0]} + {start}", masks)
            code.add(_dot(left, code.fixed(right, "w"), total, precision))
        _keep(program, wide, x, start, total)
    code.add("")
