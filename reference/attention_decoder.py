"""A recurrent layer that attends over sources before each step.

    context_t, α_t = attention(W_hq h_{t-1} [+ W_iq x_t], keys, v, values)
    z_t = context_t,  or tanh(context_t + context_bias) where that is given
    h_t, c_t = cell(W_ih x_t + W_zh z_t + b_ih,  W_hh h_{t-1} + b_hh)

Inputs: those of `recurrence` but the mask; keys (B,S,A), values (B,S,E), v (A), weight_hq (A,H),
weight_zh (G·H,E); optionally weight_iq (A,I), context_bias (B,E) and source_lengths (B).
Results: y (T,B,H), contexts (T,B,E) holding z, weights (T,B,S), and the last h and c.
"""

from functools import partial
from typing import Any

import numpy as np

from rnnlg_cuda.reference import additive_attention, unroll
from rnnlg_cuda.reference.cells import CELLS
from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.recurrence import initial_state


def step(cell: str, p: Arrays, x: Array, state: Arrays) -> tuple[Arrays, Arrays, Any]:
    h_old = state["h"]
    query = h_old @ p["weight_hq"].T + (x @ p["weight_iq"].T if "weight_iq" in p else 0)
    sources = {name: p[name] for name in ("keys", "v", "values")}
    if "source_lengths" in p:
        sources["lengths"] = p["source_lengths"]
    attended, attention_cache = additive_attention.forward({"query": query[:, None]} | sources)
    z = attended["context"][:, 0]
    if "context_bias" in p:
        z = np.tanh(z + p["context_bias"])
    from_x = x @ p["weight_ih"].T + z @ p["weight_zh"].T + p.get("bias_ih", 0)
    from_h = h_old @ p["weight_hh"].T + p.get("bias_hh", 0)
    h, c, cell_cache = CELLS[cell].forward(from_x, from_h, h_old, state["c"])
    emitted = {"y": h, "contexts": z, "weights": attended["weights"][:, 0]}
    return {"h": h, "c": c}, emitted, (x, h_old, z, attention_cache, cell_cache)


def step_backward(
    cell: str, p: Arrays, cache: Any, dstate: Arrays, dout: Arrays, grads: Arrays
) -> tuple[Array, Arrays]:
    x, h_old, z, attention_cache, cell_cache = cache
    dfrom_x, dfrom_h, dh, dc = CELLS[cell].backward(cell_cache, dstate["h"] + dout["y"], dstate["c"])
    grads["weight_ih"] += dfrom_x.T @ x
    grads["weight_zh"] += dfrom_x.T @ z
    grads["weight_hh"] += dfrom_h.T @ h_old
    unroll.accumulate(grads, "bias_ih", dfrom_x.sum(axis=0))
    unroll.accumulate(grads, "bias_hh", dfrom_h.sum(axis=0))

    dcontext = dfrom_x @ p["weight_zh"] + dout["contexts"]
    if "context_bias" in p:
        dcontext = dcontext * (1 - z**2)
        grads["context_bias"] += dcontext
    dattended = {"context": dcontext[:, None], "weights": dout["weights"][:, None]}
    dsources = additive_attention.backward(attention_cache, dattended)
    for name in ("keys", "v", "values"):
        grads[name] += dsources[name]

    dquery = dsources["query"][:, 0]
    grads["weight_hq"] += dquery.T @ h_old
    unroll.accumulate(grads, "weight_iq", dquery.T @ x)
    dx = dfrom_x @ p["weight_ih"] + (dquery @ p["weight_iq"] if "weight_iq" in p else 0)
    return dx, {"h": dh + dfrom_h @ p["weight_hh"] + dquery @ p["weight_hq"], "c": dc}


def forward(p: Arrays, cell: str) -> tuple[Arrays, Any]:
    results, cache = unroll.forward(partial(step, cell), p, initial_state(p))
    return results, (cell, cache)


def backward(cache: Any, douts: Arrays) -> Arrays:
    cell, unrolled = cache
    return unroll.backward(partial(step_backward, cell), unrolled, douts)
