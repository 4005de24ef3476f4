"""The SC-LSTM at any H and D: a launch for the reading gate, then one of `unroll` for the cell, each step.

A program owns ROWS sequences and COLUMNS act features. Every feature is computed, zero or not, so a dense
or learned d0 costs no more than a sparse one.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from rnnlg_cuda.kernels.gpu.layer import Layer, LayerGradients, Tape
from rnnlg_cuda.kernels.gpu.sides import Act, ActGradients, ActTape, act_sections
from rnnlg_cuda.kernels.gpu.workspace import allocate
from rnnlg_cuda.kernels.signatures.sclstm import Outputs
from rnnlg_cuda.kernels.triton import tabled, tiles, unroll
from rnnlg_cuda.kernels.triton.functions import load, sigmoid
from rnnlg_cuda.kernels.triton.tabled import Bound
from rnnlg_cuda.kernels.triton.tiles import arranged, own_tile, product, project


class Reading(NamedTuple):
    from_x: Tensor
    seen: Tensor
    weight_hr: Tensor
    weight_dr: Tensor | None
    bias_r: Tensor | None
    lengths: Tensor | None
    history: Tensor
    gates: Tensor
    acts: Tensor | None


class Unreading(NamedTuple):
    weight_dc: Tensor
    weight_dg: Tensor | None
    weight_dr: Tensor | None
    lengths: Tensor | None
    history: Tensor
    gates: Tensor
    dacts: Tensor | None
    dgates: Tensor
    dfed: Tensor
    dreading: Tensor
    dd: Tensor


@triton.jit(do_not_specialize=["t", "B"])
def reading_forward(
    p: Reading, t: tl.tensor, B: tl.tensor, H: tl.constexpr, D: tl.constexpr, PRECISION: tl.constexpr
) -> None:
    b, n, live = own_tile(p.lengths, t, B)
    row, inside = t.to(tl.int64) * B + b, (b < B) & (n < D)
    total = load(p.from_x, row * D + n, inside & live) + load(p.bias_r, n, n < D)
    total += project(p.seen + row * H, live, p.weight_hr, n, n < D, D, H, PRECISION)
    if p.weight_dr is not None:
        total += project(p.history + row * D, live, p.weight_dr, n, n < D, D, D, PRECISION)
    r, old = sigmoid(total), load(p.history, row * D + n, inside)
    tl.store(p.gates + row * D + n, r, inside)
    tl.store(p.history + (row + B) * D + n, tl.where(live, r * old, old), inside)
    if p.acts is not None:
        tl.store(p.acts + row * D + n, tl.where(live, r * old, 0.0), inside)


@triton.jit(do_not_specialize=["t", "following", "B"])
def reading_backward(
    p: Unreading,
    t: tl.tensor,
    following: tl.tensor,
    B: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    b, n, live = own_tile(p.lengths, t, B)
    row, inside = t.to(tl.int64) * B + b, (b < B) & (n < D)
    dd = load(p.dd, b * D + n, inside) + load(p.dacts, row * D + n, inside & live)
    dd += product(p.dfed + row * H, live, p.weight_dc + n, n < D, H, D, PRECISION)
    if p.weight_dg is not None:
        _, _, was_live = own_tile(p.lengths, following, B)
        later = following.to(tl.int64) * B + b
        dd += product(p.dgates + later * (4 * H), was_live, p.weight_dg + n, n < D, 4 * H, D, PRECISION)
        dd += product(p.dreading + later * D, was_live, p.weight_dr + n, n < D, D, D, PRECISION)
    r, old = load(p.gates, row * D + n, inside & live), load(p.history, row * D + n, inside & live)
    tl.store(p.dreading + row * D + n, tl.where(live, dd * old * r * (1.0 - r), 0.0), inside & (t >= 0))
    tl.store(p.dd + b * D + n, tl.where(live, dd * r, dd), inside)


def forward(
    layer: Layer, act: Act, projected: tuple[Tensor, Tensor], outputs: Outputs, tape: Tape | None
) -> None:
    p, (from_x, reading) = act.inputs, projected
    history, gates, fed = act.tape or ActTape(*allocate(p.x, act_sections(p)))
    history[0] = p.d0
    feed = unroll.Feed(history, p.weight_dg, p.weight_dc, p.act_bias, fed)
    step, seen = unroll.start_forward(layer, from_x, outputs, tape, feed)
    weights = arranged(p.weight_hr), arranged(p.weight_dr)
    arrays = Reading(reading, seen, *weights, p.bias_r, p.lengths, history, gates, outputs.acts)
    B, (H, D), settings = len(p.d0), p.weight_dc.shape, tiles.settings(p.x)
    read = Bound(reading_forward, tiles.grid(B, D), (arrays, "t", B), {"H": H, "D": D, **settings})
    tabled.run([read, step], p.x, layer.reverse, backward=False)
    outputs.d.copy_(history[-1])


def backward(
    layer: Layer, act: Act, tape: Tape, grads: Outputs, found: tuple[LayerGradients, ActGradients]
) -> None:
    assert act.tape is not None
    p, (history, gates, fed), (of_layer, own) = act.inputs, act.tape, found
    step = unroll.start_backward(
        layer, tape, grads, of_layer, unroll.Return(own.reading, p.weight_hr, fed, own.fed)
    )
    dd = unroll.start_from(torch.empty_like(p.d0) if own.d0 is None else own.d0, grads.d)
    given = p.weight_dc, p.weight_dg, p.weight_dr, p.lengths
    arrays = Unreading(*given, history, gates, grads.acts, of_layer.from_x, own.fed, own.reading, dd)
    B, (H, D), settings = len(p.d0), p.weight_dc.shape, tiles.settings(p.x)
    read = Bound(
        reading_backward, tiles.grid(B, D), (arrays, "t", "following", B), {"H": H, "D": D, **settings}
    )
    tabled.run([step, read], p.x, layer.reverse, backward=True)
