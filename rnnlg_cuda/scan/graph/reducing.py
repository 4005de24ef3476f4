"""Rules that sum or compare along an axis: reductions, norms, products, convolution and attention."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.elementwise import (
    detach,
    exp,
    flipped,
    is_nan,
    log,
    magnitude,
    maximum,
    minimum,
    rsqrt,
    sigmoid,
    softplus,
    sqrt,
    truth,
)
from rnnlg_cuda.scan.graph.moving import Axes, axes_of, joined, padded, sliced, transposed, unsqueezed
from rnnlg_cuda.scan.graph.nodes import FLOAT, INT, Node, Operand, equal, where
from rnnlg_cuda.scan.refusal import no_rule

LONGEST_SORT, MOST_PASSES = 256, 8


def _sum(x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    return g.fold("sum", x, axes_of(x, dim))


def _prod(x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    """By halves. The derivative then divides by nothing, so it holds at zeros too."""
    x, axis = (g.reshape(x, (x.size,)), 0) if dim is None else (x, axes_of(x, dim)[0])
    if g.varies(x.shape[axis]):
        raise no_rule("{} along a length that varies")
    (x,) = g.promoted([x], INT)
    while (size := x.shape[axis]) > 1:
        half = size // 2
        # A kernel stores what is reshaped, so no level is computed twice.
        both = g.reshape(sliced(x, axis, 0, 2 * half), (*x.shape[:axis], 2, half, *x.shape[axis + 1 :]))
        pairs = sliced(both, axis, 0, 1) * sliced(both, axis, 1)
        x = joined([g.reshape(pairs, g.resized(x.shape, axis, half)), sliced(x, axis, 2 * half)], axis)
    return x


def _count(x: Node, dim: Axes) -> Node:
    return g.cast(math.prod(x.shape[axis] for axis in axes_of(x, dim)), FLOAT)


def _mean(x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    return _sum(x, dim) / _count(x, dim)


def _amax(x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    axes = [axis for axis in axes_of(x, dim) if x.shape[axis] != 1]
    if len(axes) < 2:
        return g.fold("max", x, axes)
    # As one axis, so that all the ties share the gradient equally.
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    flat = (*(x.shape[axis] for axis in others), math.prod(x.shape[axis] for axis in axes))
    top = g.fold("max", g.reshape(g.permute(x, others + axes), flat), [len(others)])
    return g.reshape(top, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def _first(chosen: Node, axis: int) -> Node:
    """Floats count exactly to 2²⁴, and are quicker."""
    backwards = where(chosen, -g.cast(g.positions(chosen.shape, axis), FLOAT), -math.inf)
    return g.cast(-g.fold("max", backwards, [axis]), INT)


def argmax(x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    """NaN is the greatest."""
    x, axis = (g.reshape(x, (x.size,)), 0) if dim is None else (x, axes_of(x, dim)[0])
    return _first(equal(detach(x), g.fold("max", detach(x), [axis])) | is_nan(detach(x)), axis)


def _max(x: Node, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None or isinstance(dim, Node):
        return _amax(x) if dim is None else maximum(x, dim)
    first = argmax(x, dim)
    return g.gather(x, first, axes_of(x, dim)[0]), first


def _min(x: Node, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Node):
        return minimum(x, dim)
    found = _max(flipped(x), dim)
    return flipped(found) if isinstance(found, Node) else (flipped(found[0]), found[1])


def _sorted(x: Node, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Node, Node]:
    """Each element goes to the place that counts those before it, which takes a pass for each."""
    (axis,) = axes_of(x, dim)
    if g.varies(x.shape[axis]) or x.shape[axis] > LONGEST_SORT:
        raise no_rule(f"{{}} along more than {LONGEST_SORT} elements, or along a length that varies")
    own, others = unsqueezed(detach(x), axis + 1), unsqueezed(detach(x), axis)
    low, high = (own, others) if descending else (others, own)
    earlier = g.positions(others.shape, axis + 1) < g.positions(own.shape, axis)
    tied = equal(low, high) | (is_nan(low) & is_nan(high))
    before = where(tied, earlier, (low < high) | is_nan(high))
    places = g.reshape(g.cast(g.fold("sum", g.cast(before, FLOAT), [axis + 1]), INT), x.shape)
    order = g.scatter(g.zeros(places), places, g.broadcast(g.positions(x.shape, axis), x.shape), axis, "set")
    return g.gather(x, order, axis), order


def _topk(x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Node, Node]:
    (axis,) = axes_of(x, dim)
    if k > MOST_PASSES:
        values, order = _sorted(x, axis, largest)
        return sliced(values, axis, 0, k), sliced(order, axis, 0, k)
    keys, left = detach(x if largest else flipped(x)), g.broadcast(True, x.shape)
    least, found = {FLOAT: -math.inf, INT: -(2**63), g.BOOL: False}[x.dtype], []
    for _ in range(k):
        remaining = where(left, keys, least)
        found.append(_first(left & (equal(remaining, g.fold("max", remaining, [axis])) | is_nan(keys)), axis))
        left = left & ~equal(g.positions(x.shape, axis), found[-1])
    return g.gather(x, g.cat(found, axis), axis), g.cat(found, axis)


def _variance(x: Node, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Node:
    centred, freedom = x - _mean(x, dim), _count(x, dim) - (1 if correction is None else correction)
    return _sum(centred * centred, dim) / (freedom if correction in (None, 0, 1) else maximum(freedom, 0))


def _root(square: Node) -> Node:
    """As in a norm, whose gradient at zero is zero."""
    return where(equal(square, 0), 0, sqrt(where(equal(square, 0), 1, square)))


def hypot(a: Node, b: Node) -> Node:
    """Scaled, so that the squares neither overflow nor vanish."""
    top = detach(maximum(magnitude(a), magnitude(b)))
    scale = where(equal(top, 0) | equal(top, math.inf), 1, top)
    return _root((a / scale) * (a / scale) + (b / scale) * (b / scale)) * scale


def _norm(x: Node, ord: float = 2, dim: Axes = None, keepdim: bool = False) -> Node:
    if ord < 1:
        raise no_rule(f"a norm of order {ord}")
    if ord not in (1, 2, math.inf):
        total = _sum(g.apply("pow", magnitude(x), ord), dim)
        return where(equal(total, 0), 0, g.apply("pow", where(equal(total, 0), 1, total), 1 / ord))
    return _root(_sum(x * x, dim)) if ord == 2 else (_sum if ord == 1 else _amax)(magnitude(x), dim)


def affine(x: Node, weight: Node | None, bias: Node | None, shape: Any = None) -> Node:
    scale, shift = (t and g.reshape(t, shape or t.shape) for t in (weight, bias))
    return x * (scale or 1) + (shift or 0)


def _standardised(x: Node, dim: Axes, eps: Operand) -> tuple[Node, Node, Node]:
    mean, scale = _mean(x, dim), rsqrt(_variance(x, dim, correction=0) + eps)
    return (x - mean) * scale, mean, scale


def _layer_norm(x: Node, shape: Sequence[int], weight: Any, bias: Any, eps: Operand) -> Any:
    y, mean, scale = _standardised(x, range(-len(shape), 0), eps)
    return affine(y, weight, bias), mean, scale


def channels(x: Node) -> tuple[int, ...]:
    return x.shape[1], *[1] * (len(x.shape) - 2)


def _group_norm(x: Node, weight: Any, bias: Any, N: int, C: int, area: int, groups: int, eps: Operand) -> Any:
    y, mean, scale = _standardised(g.reshape(x, (N, groups, C * area // groups)), -1, eps)
    return affine(g.reshape(y, x.shape), weight, bias, channels(x)), mean, scale


def _batch_norm(x: Node, weight: Any, bias: Any, mean: Node, variance: Node, *rest: Any) -> Any:
    """In `eval()` mode only. The trace refuses the other."""
    mean, variance = (g.reshape(t, channels(x)) for t in (mean, variance))
    return (affine((x - mean) * rsqrt(variance + rest[-1]), weight, bias, channels(x)),)


def _shifted(x: Node, dim: Axes) -> Node:
    return x - _amax(detach(x), dim)


def _softmax(x: Node, dim: int, *_: Any) -> Node:
    return exp(_shifted(x, dim)) / _sum(exp(_shifted(x, dim)), dim)


def _safe_softmax(x: Node, dim: int, *_: Any) -> Node:
    """Zeros where everything is masked."""
    empty = equal(_amax(detach(x), dim), -math.inf)
    return where(empty, 0, _softmax(where(empty, 0, x), dim))


def _logsumexp(x: Node, dim: Axes, keepdim: bool = False) -> Node:
    top = _amax(detach(x), dim)
    top = where(equal(magnitude(top), math.inf), 0, top)
    return log(_sum(exp(x - top), dim)) + top


def _glu(x: Node, dim: int = -1) -> Node:
    return sliced(x, dim, 0, x.shape[dim] // 2) * sigmoid(sliced(x, dim, x.shape[dim] // 2))


def _reduced(losses: Node, reduction: int) -> Node:
    """torch numbers its reductions none, mean, sum."""
    return (_mean if reduction == 1 else _sum)(losses) if reduction else losses


def _cross_entropy_of_logits(
    x: Node, target: Node, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Node:
    scale = 1 if pos_weight is None else (pos_weight - 1) * target + 1
    return _reduced(((1 - target) * x + softplus(-x) * scale) * (weight or 1), reduction)


def _plus(product: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def rule(start: Node, a: Node, b: Node, beta: Operand = 1, alpha: Operand = 1) -> Node:
        return product(a, b) * alpha if beta == 0 else start * beta + product(a, b) * alpha

    return rule


def _matrix_times_vector(matrix: Node, vector: Node) -> Node:
    return g.reshape(g.fold("sum", matrix * vector, [1]), matrix.shape[:1])


def _convolution(
    x: Node, weight: Node, bias: Any, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Node:
    (is_transposed, _, groups), (outputs, depth, *widths) = rest, weight.shape
    if is_transposed:
        raise no_rule("a transposed convolution")
    stride, padding, dilation = (
        list(sizes) * (len(widths) // len(sizes)) for sizes in (stride, padding, dilation)
    )
    if len(widths) == 1 and (stride[0], 2 * padding[0]) == (1, dilation[0] * (widths[0] - 1)):
        # It keeps the length, which may then vary, as in location-sensitive attention.
        copies = g.broadcast(unsqueezed(x, 2), (*x.shape[:2], widths[0], x.shape[2]))
        windows = g.node("shear", [copies], copies.shape, (dilation[0], -padding[0]))
    else:
        windows = _windows(x, widths, stride, padding, dilation)
    N, area, taps = x.shape[0], math.prod(windows.shape[3:]), depth * math.prod(widths)
    found = g.matmul(
        g.reshape(weight, (1, groups, outputs // groups, taps)), g.reshape(windows, (N, groups, taps, area))
    )
    return affine(g.reshape(found, (N, outputs, area)), None, bias, (outputs, 1))


def _windows(x: Node, widths: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Node:
    """(N, channels, taps, *the result's places)."""
    x, taps = padded(x, [width for width in reversed(padding) for _ in range(2)]), []
    for offsets in itertools.product(*map(range, widths)):
        tap = x
        for i, (offset, width) in enumerate(zip(offsets, widths, strict=True)):
            end = x.shape[2 + i] - (width - 1 - offset) * dilation[i]
            tap = sliced(tap, 2 + i, offset * dilation[i], end, stride[i])
        taps.append(unsqueezed(tap, 2))
    return joined(taps, 2)


def _attention(
    query: Node,
    keys: Node,
    values: Node,
    rate: Any = 0,
    causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Node]:
    if causal or query.shape[:-2] != keys.shape[:-2]:
        raise no_rule("causal or grouped attention")
    scores = g.matmul(query, transposed(keys, -1, -2)) * (rsqrt(query.shape[-1]) if scale is None else scale)
    return (g.matmul(_safe_softmax(scores + (attn_mask or 0), -1), values),)


RULES: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "prod": _prod,
    "mean": _mean,
    "amax": _amax,
    "amin": lambda x, *rest: flipped(_amax(flipped(x), *rest)),
    "max": _max,
    "min": _min,
    "argmax": argmax,
    "sort": _sorted,
    "topk": _topk,
    "argmin": lambda x, *rest: argmax(flipped(x), *rest),
    **dict.fromkeys(("any", "_is_any_true"), lambda x, *rest: _amax(truth(x), *rest)),
    **dict.fromkeys(("all", "_is_all_true"), lambda x, *rest: ~_amax(equal(x, 0), *rest)),
    "var": _variance,
    "std": lambda *args, **named: _root(_variance(*args, **named)),
    "var_mean": lambda *args, **named: (_variance(*args, **named), _mean(*args)),
    "std_mean": lambda *args, **named: (_root(_variance(*args, **named)), _mean(*args)),
    "linalg_vector_norm": _norm,
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_log_softmax": lambda x, dim, _: _shifted(x, dim) - log(_sum(exp(_shifted(x, dim)), dim)),
    "cumsum": lambda x, dim: g.cumsum(x, axes_of(x, dim)[0]),
    "binary_cross_entropy_with_logits": _cross_entropy_of_logits,
    "glu": _glu,
    "hypot": hypot,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    **dict.fromkeys(("mm", "bmm"), g.matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _plus(g.matmul)),
    "mv": _matrix_times_vector,
    "addmv": _plus(_matrix_times_vector),
    "dot": lambda a, b: _sum(a * b),
    "convolution": _convolution,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
}
