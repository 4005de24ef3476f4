"""Rules that move elements: views, joins and indexing. Each takes linear time and memory."""

import math
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.elementwise import detach
from rnnlg_cuda.scan.graph.nodes import BOOL, INT, Node, Operand, equal, where
from rnnlg_cuda.scan.refusal import no_rule

Axes = int | Sequence[int] | None


def axes_of(x: Node, dim: Axes) -> list[int]:
    rank = len(x.shape)
    return [axis % rank for axis in ([dim] if isinstance(dim, int) else dim or range(rank))] if rank else []


def _bounds(size: int, start: int | None, end: int | None) -> tuple[int, int]:
    low, high, _ = slice(start, None if end == sys.maxsize else end).indices(size)
    return low, max(low, high)


def sliced(x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Node:
    (axis,) = axes_of(x, dim)
    size = x.shape[axis]
    start, end = _bounds(size, start, end)
    if step == 1:
        return g.cut(x, axis, start, end)
    count = -((start - end) // step)
    if (short := start + count * step - size) > 0:
        x = g.cat([x, g.zeros(x, g.resized(x.shape, axis, short))], axis)
    folded = (*x.shape[:axis], count, step, *x.shape[axis + 1 :])
    kept = g.cut(g.reshape(g.cut(x, axis, start, start + count * step), folded), axis + 1, 0, 1)
    return g.reshape(kept, g.resized(x.shape, axis, count))


def _split(x: Node, sizes: int | Sequence[int], dim: int = 0) -> list[Node]:
    if isinstance(sizes, int):
        sliced(x, dim, 0, sizes)  # refuses an axis that varies, before its pieces are counted
        sizes = [sizes] * -(-x.shape[dim] // sizes)
    return [sliced(x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def joined(pieces: Sequence[Node], dim: int = 0) -> Node:
    kept = [piece for piece in pieces if piece.size]
    return g.cat(kept, axes_of(kept[0], dim)[0])


def unsqueezed(x: Node, dim: int) -> Node:
    axis = dim % (len(x.shape) + 1)
    return g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _slice_scatter(
    x: Node, new: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Node:
    if new.shape == x.shape:
        return new
    (axis,), new = axes_of(x, dim), g.cast(new, x.dtype)
    start, end = _bounds(x.shape[axis], start, end)
    if step != 1:
        return g.scatter(x, g.positions(new.shape, axis) * step + start, new, axis, "set")
    return joined([g.cut(x, axis, 0, start), new, g.cut(x, axis, end, x.shape[axis])], axis)


def transposed(x: Node, first: int = 0, second: int = -1) -> Node:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return g.permute(x, order)


def padded(x: Node, widths: Sequence[int], value: Operand = 0) -> Node:
    fill = g.cast(value, x.dtype)
    for axis, before, after in zip(reversed(range(len(x.shape))), widths[::2], widths[1::2], strict=False):
        x = sliced(x, axis, max(-before, 0), min(after, 0) or None)
        left, right = (g.broadcast(fill, g.resized(x.shape, axis, max(n, 0))) for n in (before, after))
        x = joined([left, x, right], axis)
    return x


def _roll(x: Node, shifts: Sequence[int], dims: Sequence[int] = ()) -> Node:
    if not dims:
        return _roll(g.reshape(x, (x.size,)), shifts, [0])
    for shift, axis in zip(shifts, axes_of(x, dims), strict=True):
        size = x.shape[axis]
        if g.varies(size):
            ahead = g.apply("fmod", g.positions(x.shape, axis) - shift, size)
            x = g.gather(x, where(ahead < 0, ahead + size, ahead), axis)
        elif edge := -shift % size:
            x = joined([sliced(x, axis, edge), sliced(x, axis, 0, edge)], axis)
    return x


def unfolded(x: Node, dim: int, size: int, step: int) -> Node:
    (axis,) = axes_of(x, dim)
    count = (x.shape[axis] - size) // step + 1
    taps = (sliced(x, axis, k, k + (count - 1) * step + 1, step) for k in range(size))
    return joined([unsqueezed(tap, -1) for tap in taps], -1)


def _repeat(x: Node, counts: Sequence[int]) -> Node:
    shape = (1,) * (len(counts) - len(x.shape)) + x.shape
    interleaved = g.reshape(x, tuple(n for size in shape for n in (1, size)))
    return g.broadcast(interleaved, tuple(n for pair in zip(counts, shape, strict=True) for n in pair))


def _flip(x: Node, dims: Sequence[int]) -> Node:
    for axis in axes_of(x, dims) if dims else []:
        x = g.gather(x, g.lift(x.shape[axis]) - 1 - g.positions(x.shape, axis), axis)
    return x


def _triangle(x: Node, diagonal: int, keeps: Callable[[Node, Node], Node]) -> Node:
    rows, columns = (g.positions(x.shape, axis) for axis in axes_of(x, (-2, -1)))
    return where(keeps(columns, rows + diagonal), x, g.zeros(x))


def _diagonal(x: Node, offset: int = 0, first: int = 0, second: int = 1) -> Node:
    pair = axes_of(x, (first, second))
    x = g.permute(x, [axis for axis in range(len(x.shape)) if axis not in pair] + pair)
    x = sliced(x, -1, offset) if offset >= 0 else sliced(x, -2, -offset)
    x = sliced(x, -2, 0, min(x.shape[-2:]))
    return g.gather(x, g.positions(x.shape, len(x.shape) - 2), len(x.shape) - 1)


def _diag_embed(x: Node, offset: int = 0, first: int = -2, second: int = -1) -> Node:
    wide = g.broadcast(unsqueezed(x, -1), (*x.shape, x.shape[-1]))
    if offset or axes_of(wide, (first, second)) != axes_of(wide, (-2, -1)):
        raise no_rule("{} off the last two dims' own diagonal")
    return _triangle(wide, 0, equal)


def in_range(index: Node, size: int, error: type[Exception], from_the_end: bool = False) -> Node:
    """An index that is out of range raises once the kernel ends, and reads element 0 meanwhile."""
    if index.dtype != INT:
        raise no_rule("a mask as an index in {}")
    index = where(index < 0, index + size, index) if from_the_end else index
    bad = (index < 0) | (index >= size)
    return g.checked(where(bad, 0, index), bad, error, "index out of range")


def _counts_along(index: Node, size: int, rank: int) -> int | None:
    """The axis, among `rank`, along which an index is `arange(size)`."""
    if g.bare(index).op != "positions" or index.size != size or size not in index.shape:
        return None
    return rank - len(index.shape) + index.shape.index(size)


def _looked_up(x: Node, indices: dict[int, Node], error: type[Exception], from_the_end: bool) -> Node:
    """As NumPy's indexing by arrays. `x[arange(B), i]` keeps each row to itself, so that index pairs two axes
    and looks nothing up."""
    shape = g.joint_shape(list(indices.values()))
    paired: dict[int, int] = {}  # an axis of the indices, and one of x
    for axis, index in indices.items():
        if (along := _counts_along(index, x.shape[axis], len(shape))) is not None:
            paired.setdefault(along, axis)
    looked = [axis for axis in indices if axis not in paired.values()]
    rest = [axis for axis in range(len(x.shape)) if axis not in indices]
    place = g.lift(0)
    for axis in looked:
        place = place * x.shape[axis] + in_range(indices[axis], x.shape[axis], error, from_the_end)
    table = g.permute(x, [*looked, *(paired[along] for along in sorted(paired)), *rest])
    middle = [size if along in paired else 1 for along, size in enumerate(shape)]
    count, tail = math.prod(x.shape[axis] for axis in looked), [x.shape[axis] for axis in rest]
    place = g.reshape(g.broadcast(place, shape), (1, *shape, *[1] * len(tail)))
    found = g.reshape(g.gather(g.reshape(table, (count, *middle, *tail)), place, 0), (*shape, *tail))
    before = min(indices) if max(indices) - min(indices) < len(indices) else 0  # if they are neighbours
    order = list(range(len(found.shape)))
    return g.permute(found, order[len(shape) :][:before] + order[: len(shape)] + order[len(shape) + before :])


def _index(x: Node, indices: Sequence[Node | None]) -> Node:
    return _looked_up(x, {axis: i for axis, i in enumerate(indices) if i is not None}, IndexError, True)


def _embedding(
    table: Node, index: Node, padding: int = -1, scaled: bool = False, sparse: bool = False
) -> Node:
    if scaled or sparse:
        raise no_rule("{} with sparse or scaled gradients")
    found = _looked_up(table, {0: index}, IndexError, False)
    return found if padding < 0 else where(equal(unsqueezed(index, -1), padding), detach(found), found)


def _trimmed(x: Node, index: Node, axis: int | None) -> Node:
    for other, size in enumerate(index.shape):
        x = x if other == axis else g.cut(x, other, 0, size)
    return x


def _gather(x: Node, dim: int, index: Node, **_: Any) -> Node:
    (axis,) = axes_of(x, dim)
    return g.gather(_trimmed(x, index, axis), in_range(index, x.shape[axis], RuntimeError), axis)


def _scatter(x: Node, dim: int, index: Node, new: Operand, reduce: str = "set") -> Node:
    (axis,), new = axes_of(x, dim), g.lift(new)
    if reduce not in ("set", "add") or g.resized(index.shape, axis, 1) != g.resized(x.shape, axis, 1):
        raise no_rule("{} that multiplies, or that covers a part of the other dims")
    new = _trimmed(new, index, None) if new.shape else g.broadcast(new, index.shape)
    return _placed(x, in_range(index, x.shape[axis], RuntimeError), new, axis, reduce)


def _placed(x: Node, index: Node, new: Node, axis: int, how: str) -> Node:
    if how == "add" and x.dtype == BOOL:
        raise no_rule("{} on booleans")
    return g.scatter(x, index, new, axis, how)


def _by_index(x: Node, dim: int, index: Node, new: Operand, how: str, from_the_end: bool = False) -> Node:
    (axis,) = axes_of(x, dim)
    along = g.reshape(index, g.resized((1,) * len(x.shape), axis, index.size))
    new = g.broadcast(new, g.resized(x.shape, axis, index.size))
    return _placed(x, in_range(along, x.shape[axis], IndexError, from_the_end), new, axis, how)


def _index_put(x: Node, indices: Sequence[Node | None], new: Node, accumulate: bool = False) -> Node:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    (axis, index), how = given[-1], "add" if accumulate else "set"
    after = len(x.shape) - axis - (len(index.shape) if index.dtype == BOOL else 1)
    if (
        len(given) == 1
        and index.dtype == BOOL
        and math.prod(new.shape[: max(len(new.shape) - after, 0)]) == 1
    ):
        new = g.cast(g.reshape(new, new.shape[max(len(new.shape) - after, 0) :]), x.dtype)
        return where(g.reshape(index, (*index.shape, *[1] * after)), x + new if accumulate else new, x)
    if len(given) == 1 and len(index.shape) == 1:
        return _by_index(x, axis, index, new, how, from_the_end=True)
    (first, rows), size = given[0], x.shape[0]
    if (first, axis, index.shape) == (0, 1, (size,)) and _counts_along(rows, size, 1) == 0:
        new = unsqueezed(g.broadcast(new, (size, *x.shape[2:])), 1)
        index = g.reshape(index, (size, *[1] * (len(x.shape) - 1)))
        return _placed(x, in_range(index, x.shape[1], IndexError, True), new, 1, how)
    raise no_rule("{} with several indices, or a mask with a value for each place")


RULES: dict[str, Callable[..., Any]] = {
    # The result is reshaped, broadcast and converted to what the trace saw, which is all that these do.
    **dict.fromkeys(
        ("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "expand", "clone", "alias", "to", "_to"),
        lambda x, *_, **__: x,
    ),
    **dict.fromkeys(("zeros_like", "new_zeros", "empty_like", "new_empty", "zero"), lambda *_, **__: 0),
    **dict.fromkeys(("ones_like", "new_ones"), lambda *_, **__: 1),
    **dict.fromkeys(("full_like", "fill", "copy", "full"), lambda x, value, *_, **__: value),
    "new_full": lambda x, shape, value, **_: value,
    "scalar_tensor": lambda value, **_: value,
    "slice": sliced,
    "select": lambda x, dim, index: sliced(x, dim, index, index + 1 or None),
    **dict.fromkeys(("split", "unsafe_split", "split_with_sizes", "unsafe_split_with_sizes"), _split),
    "unbind": lambda x, dim=0: _split(x, 1, dim),
    "cat": joined,
    "stack": lambda pieces, dim=0: joined([unsqueezed(piece, dim) for piece in pieces], dim),
    "slice_scatter": _slice_scatter,
    "select_scatter": lambda x, new, dim, i: _slice_scatter(x, unsqueezed(new, dim), dim, i, i + 1 or None),
    **dict.fromkeys(("t", "transpose"), transposed),
    "permute": lambda x, order: g.permute(x, axes_of(x, order)),
    "constant_pad_nd": padded,
    "roll": _roll,
    "unfold": unfolded,
    "repeat": _repeat,
    "flip": _flip,
    "tril": lambda x, diagonal=0: _triangle(x, diagonal, Node.__le__),
    "triu": lambda x, diagonal=0: _triangle(x, diagonal, Node.__ge__),
    "diagonal": _diagonal,
    "diag_embed": _diag_embed,
    "checked": lambda x, valid, message: g.checked(x, ~valid, RuntimeError, message),
    "index": _index,
    "index_select": lambda x, dim, index: _looked_up(x, {axes_of(x, dim)[0]: index}, IndexError, False),
    "embedding": _embedding,
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": lambda x, dim, index, new: _scatter(x, dim, index, new, "add"),
    "index_add": lambda x, dim, index, new, alpha=1: _by_index(x, dim, index, new * alpha, "add"),
    "index_fill": lambda x, dim, index, new: _by_index(x, dim, index, new, "set", from_the_end=True),
    "index_put": _index_put,
}
