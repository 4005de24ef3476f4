"""A layer of LSTM, GRU or Elman cells.

Inputs: x (T,B,I), weight_ih (G·H,I), weight_hh (G·H,H); optionally bias_ih, bias_hh (G·H), h0, c0 (B,H),
lengths (B), and mask (B,H), the recurrent dropout that multiplies h_{t-1} where W_hh reads it.
Results: y (T,B,H), h and c (B,H).
"""

from functools import partial
from typing import Any

import numpy as np

from rnnlg_cuda.reference import unroll
from rnnlg_cuda.reference.cells import CELLS
from rnnlg_cuda.reference.functions import Array, Arrays


def initial_state(p: Arrays) -> Arrays:
    zeros = np.zeros((p["x"].shape[1], p["weight_hh"].shape[1]))
    return {"h": p.get("h0", zeros), "c": p.get("c0", zeros)}


def step(cell: str, p: Arrays, x: Array, state: Arrays) -> tuple[Arrays, Arrays, Any]:
    seen = state["h"] * p.get("mask", 1)
    from_x = x @ p["weight_ih"].T + p.get("bias_ih", 0)
    from_h = seen @ p["weight_hh"].T + p.get("bias_hh", 0)
    h, c, cache = CELLS[cell].forward(from_x, from_h, state["h"], state["c"])
    return {"h": h, "c": c}, {"y": h}, (x, seen, cache)


def step_backward(
    cell: str, p: Arrays, cache: Any, dstate: Arrays, dout: Arrays, grads: Arrays
) -> tuple[Array, Arrays]:
    x, seen, cell_cache = cache
    dfrom_x, dfrom_h, dh, dc = CELLS[cell].backward(cell_cache, dstate["h"] + dout["y"], dstate["c"])
    grads["weight_ih"] += dfrom_x.T @ x
    grads["weight_hh"] += dfrom_h.T @ seen
    unroll.accumulate(grads, "bias_ih", dfrom_x.sum(axis=0))
    unroll.accumulate(grads, "bias_hh", dfrom_h.sum(axis=0))
    dh = dh + dfrom_h @ p["weight_hh"] * p.get("mask", 1)
    return dfrom_x @ p["weight_ih"], {"h": dh, "c": dc}


def forward(p: Arrays, cell: str, reverse: bool = False) -> tuple[Arrays, Any]:
    results, cache = unroll.forward(partial(step, cell), p, initial_state(p), reverse)
    return results, (cell, cache)


def backward(cache: Any, douts: Arrays) -> Arrays:
    cell, unrolled = cache
    return unroll.backward(partial(step_backward, cell), unrolled, douts)
