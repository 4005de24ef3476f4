"""The semantically conditioned LSTM layer (Wen et al. 2015).

    i, f, g, o = σ, σ, tanh, σ of  W_ih x_t + W_hh h_{t-1} + b  [+ W_dg d_{t-1}]
    r_t = σ(W_ir x_t + W_hr h_{t-1} + b_r  [+ W_dr d_{t-1}])      d_t = r_t ⊙ d_{t-1}
    c_t = f ⊙ c_{t-1} + i ⊙ g + tanh(W_dc d_t  [+ act_bias])      h_t = o ⊙ tanh(c_t)

Inputs: x (T,B,I), d0 (B,D) and the weights, each (out, in). Optional: the biases, the bracketed terms
(W_dg and W_dr make the RNNLG toolkit's variant), and h0, c0, lengths and mask as in `recurrence`.
Results: y (T,B,H), acts (T,B,D) holding every d_t, and the last h, c and d.
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference import unroll
from rnnlg_cuda.reference.cells import lstm_backward, lstm_cell_gradient, lstm_forward
from rnnlg_cuda.reference.functions import Array, Arrays, sigmoid
from rnnlg_cuda.reference.recurrence import initial_state


def step(p: Arrays, x: Array, state: Arrays) -> tuple[Arrays, Arrays, Any]:
    seen, d_old = state["h"] * p.get("mask", 1), state["d"]
    from_x = x @ p["weight_ih"].T + p.get("bias", 0)
    reading = x @ p["weight_ir"].T + seen @ p["weight_hr"].T + p.get("bias_r", 0)
    if "weight_dg" in p:
        from_x = from_x + d_old @ p["weight_dg"].T
        reading = reading + d_old @ p["weight_dr"].T
    r = sigmoid(reading)
    d = r * d_old
    act = np.tanh(d @ p["weight_dc"].T + p.get("act_bias", 0))
    h, c, cell_cache = lstm_forward(from_x, seen @ p["weight_hh"].T, state["h"], state["c"], act)
    return {"h": h, "c": c, "d": d}, {"y": h, "acts": d}, (x, seen, d_old, r, d, act, cell_cache)


def step_backward(p: Arrays, cache: Any, dstate: Arrays, dout: Arrays, grads: Arrays) -> tuple[Array, Arrays]:
    x, seen, d_old, r, d, act, cell_cache = cache
    dh = dstate["h"] + dout["y"]
    dgates, _, _, dc = lstm_backward(cell_cache, dh, dstate["c"])
    dact = lstm_cell_gradient(cell_cache, dh, dstate["c"]) * (1 - act**2)
    dd = dstate["d"] + dout["acts"] + dact @ p["weight_dc"]
    dreading = dd * d_old * r * (1 - r)

    grads["weight_ih"] += dgates.T @ x
    grads["weight_hh"] += dgates.T @ seen
    grads["weight_ir"] += dreading.T @ x
    grads["weight_hr"] += dreading.T @ seen
    grads["weight_dc"] += dact.T @ d
    unroll.accumulate(grads, "bias", dgates.sum(axis=0))
    unroll.accumulate(grads, "bias_r", dreading.sum(axis=0))
    unroll.accumulate(grads, "act_bias", dact)

    dd_old = dd * r
    if "weight_dg" in p:
        grads["weight_dg"] += dgates.T @ d_old
        grads["weight_dr"] += dreading.T @ d_old
        dd_old = dd_old + dgates @ p["weight_dg"] + dreading @ p["weight_dr"]
    dx = dgates @ p["weight_ih"] + dreading @ p["weight_ir"]
    dh_old = (dgates @ p["weight_hh"] + dreading @ p["weight_hr"]) * p.get("mask", 1)
    return dx, {"h": dh_old, "c": dc, "d": dd_old}


def forward(p: Arrays) -> tuple[Arrays, Any]:
    return unroll.forward(step, p, initial_state(p) | {"d": p["d0"]})


def backward(cache: Any, douts: Arrays) -> Arrays:
    return unroll.backward(step_backward, cache, douts)
