"""Additive attention: scores, mask, softmax and context in one kernel, and two kernels for the gradients.

A program owns one query, in `attend` and `to_queries`, or one source, in `to_sources`, and walks over the
other kind in tiles. So every sum has one owner and needs no atomics. The backward recomputes the tanh, and
nothing of size (B,Q,S,A) exists. Padding is never loaded. Any Q, S, A and E will do.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from rnnlg_cuda.kernels.triton.functions import add_mass, coarse_tanh, length_of, load, options

TILE = tl.constexpr(16)  # sources or queries at a time
SPAN = tl.constexpr(128)  # of A or E at a time
OPTIONS = options(warps=4, registers=168)


class Sources(NamedTuple):
    query: Tensor
    keys: Tensor
    v: Tensor
    contents: Tensor  # the values, a name that a tuple in Triton keeps for itself
    lengths: Tensor | None


class Attended(NamedTuple):
    scores: Tensor  # scratch, shaped like the weights
    weights: Tensor
    context: Tensor
    kept_weights: Tensor | None  # a second copy, for the backward


class Gradients(NamedTuple):
    weights: Tensor
    dcontext: Tensor
    dweights: Tensor | None
    scratch: Tensor  # this and the next are shaped like the weights
    dscores: Tensor
    dquery: Tensor
    dkeys: Tensor
    dvalues: Tensor
    dv: Tensor  # (B·S,A), each source's part


@triton.jit
def own_query(p: Sources, Q: tl.tensor, S: tl.tensor) -> tl.tuple:
    """The query's row, its sequence, and how many sources it sees."""
    row = tl.program_id(0).to(tl.int64)
    return row, row // Q, length_of(p.lengths, row // Q, S)


@triton.jit(do_not_specialize=["Q", "S"])
def attention_forward(
    p: Sources, out: Attended, Q: tl.tensor, S: tl.tensor, A: tl.constexpr, E: tl.constexpr
) -> None:
    row, b, count = own_query(p, Q, S)
    top, mass = tl.full((), -float("inf"), tl.float32), tl.full((), 0.0, tl.float32)
    for first in range(0, count, TILE):
        s = first + tl.arange(0, TILE)
        terms = tl.zeros((TILE, SPAN), tl.float32)
        for start in range(0, A, SPAN):
            a = start + tl.arange(0, SPAN)[None, :]
            keys = load(p.keys, (b * S + s[:, None]) * A + a, (s[:, None] < count) & (a < A))
            terms += load(p.v, a, a < A) * coarse_tanh(load(p.query, row * A + a, a < A) + keys)
        scores = tl.where(s < count, tl.sum(terms, 1), -float("inf"))
        tl.store(out.scores + row * S + s, scores, s < count)
        top, mass = add_mass(top, mass, scores)
    tl.debug_barrier()  # other threads read those scores

    for first in range(0, S, SPAN):
        n = first + tl.arange(0, SPAN)
        weights = tl.where(n < count, tl.exp(load(out.scores, row * S + n, n < count) - top) / mass, 0.0)
        tl.store(out.weights + row * S + n, weights, n < S)
        if out.kept_weights is not None:
            tl.store(out.kept_weights + row * S + n, weights, n < S)

    for start in range(0, E, SPAN):
        e = start + tl.arange(0, SPAN)
        parts = tl.zeros((TILE, SPAN), tl.float32)
        for first in range(0, count, TILE):
            j = first + tl.arange(0, TILE)[:, None]
            share = tl.where(j < count, tl.exp(load(out.scores, row * S + j, j < count) - top) / mass, 0.0)
            parts += share * load(p.contents, (b * S + j) * E + e[None, :], (j < count) & (e[None, :] < E))
        tl.store(out.context + row * E + e, tl.sum(parts, 0), e < E)


@triton.jit(do_not_specialize=["Q", "S"])
def attention_to_queries(
    p: Sources, g: Gradients, Q: tl.tensor, S: tl.tensor, A: tl.constexpr, E: tl.constexpr
) -> None:
    row, b, count = own_query(p, Q, S)
    weighted = tl.zeros((TILE,), tl.float32)
    for first in range(0, count, TILE):
        s = first + tl.arange(0, TILE)
        terms = tl.zeros((TILE, SPAN), tl.float32)
        for start in range(0, E, SPAN):
            e = start + tl.arange(0, SPAN)[None, :]
            values = load(p.contents, (b * S + s[:, None]) * E + e, (s[:, None] < count) & (e < E))
            terms += values * load(g.dcontext, row * E + e, e < E)
        whole = tl.sum(terms, 1) + load(g.dweights, row * S + s, s < count)
        tl.store(g.scratch + row * S + s, whole, s < count)
        weighted += whole * load(g.weights, row * S + s, s < count)
    mean = tl.sum(weighted, 0)
    tl.debug_barrier()  # other threads read the scratch

    for start in range(0, A, SPAN):
        a = start + tl.arange(0, SPAN)
        query = load(p.query, row * A + a, a < A)[None, :]
        parts = tl.zeros((TILE, SPAN), tl.float32)
        for first in range(0, count, TILE):
            j = first + tl.arange(0, TILE)[:, None]
            dscores = load(g.weights, row * S + j, j < count) * (
                load(g.scratch, row * S + j, j < count) - mean
            )
            tl.store(g.dscores + row * S + j, dscores, (j < count) & (start == 0))
            hidden = coarse_tanh(
                query + load(p.keys, (b * S + j) * A + a[None, :], (j < count) & (a[None, :] < A))
            )
            parts += dscores * (1.0 - hidden * hidden)
        tl.store(g.dquery + row * A + a, tl.sum(parts, 0) * load(p.v, a, a < A), a < A)


@triton.jit(do_not_specialize=["Q", "S"])
def attention_to_sources(
    p: Sources, g: Gradients, Q: tl.tensor, S: tl.tensor, A: tl.constexpr, E: tl.constexpr
) -> None:
    source = tl.program_id(0).to(tl.int64)
    b, s = source // S, source % S
    count = tl.where(s < length_of(p.lengths, b, S), Q, 0)
    for start in range(0, A, SPAN):
        a = start + tl.arange(0, SPAN)
        key = load(p.keys, source * A + a, (a < A) & (count > 0))[None, :]
        dkey, dv = tl.zeros((TILE, SPAN), tl.float32), tl.zeros((TILE, SPAN), tl.float32)
        for first in range(0, count, TILE):
            q = first + tl.arange(0, TILE)[:, None]
            row = b * Q + q
            hidden = coarse_tanh(key + load(p.query, row * A + a[None, :], (q < count) & (a[None, :] < A)))
            dscores = load(g.dscores, row * S + s, q < count)
            dkey += dscores * (1.0 - hidden * hidden)
            dv += dscores * hidden
        tl.store(g.dkeys + source * A + a, tl.sum(dkey, 0) * load(p.v, a, a < A), a < A)
        tl.store(g.dv + source * A + a, tl.sum(dv, 0), a < A)

    for start in range(0, E, SPAN):
        e = start + tl.arange(0, SPAN)
        parts = tl.zeros((TILE, SPAN), tl.float32)
        for first in range(0, count, TILE):
            q = first + tl.arange(0, TILE)[:, None]
            row = b * Q + q
            dcontext = load(g.dcontext, row * E + e[None, :], (q < count) & (e[None, :] < E))
            parts += load(g.weights, row * S + s, q < count) * dcontext
        tl.store(g.dvalues + source * E + e, tl.sum(parts, 0), e < E)


def _per_query(kernel: Any, p: Sources, arrays: Attended | Gradients) -> None:
    (B, Q, A), (_, S, E) = p.query.shape, p.contents.shape
    kernel[(B * Q,)](p, arrays, Q, S, A, E, **OPTIONS)


def attend(p: Sources, out: Attended) -> None:
    _per_query(attention_forward, p, out)


def to_queries(p: Sources, gradients: Gradients) -> None:
    """Fills dscores and dquery."""
    _per_query(attention_to_queries, p, gradients)


def to_sources(p: Sources, gradients: Gradients) -> None:
    """Fills dkeys, dvalues and dv, once `to_queries` has run."""
    (B, Q, A), (_, S, E) = p.query.shape, p.contents.shape
    attention_to_sources[(B * S,)](p, gradients, Q, S, A, E, **OPTIONS)
