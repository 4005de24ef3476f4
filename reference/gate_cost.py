"""The SC-LSTM's cost on its reading gates: use the whole act, a little at a time.

    cost = ‖d_T‖₁ + Σ_{t=0}^{T-1} η ξ^‖d_{t+1} - d_t‖₂

Above an exponent of KNEE the last term follows its tangent, so that it cannot overflow.
Inputs: acts (T,B,D) holding d_1 to d_T, d0 (B,D), optionally lengths (B). Result: cost (B).
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Arrays, within

ETA, XI, KNEE = 1e-4, 100.0, 4.0


def forward(p: Arrays) -> tuple[Arrays, Any]:
    T, B, _ = p["acts"].shape
    live = within(p.get("lengths"), B, T).T
    d = np.concatenate([p["d0"][None], p["acts"]])
    moves = np.where(live[:, :, None], d[1:] - d[:-1], 0)
    norms = np.linalg.norm(moves, axis=2)
    curve = ETA * XI ** np.minimum(norms, KNEE)
    charges = curve * (1 + np.log(XI) * np.maximum(norms - KNEE, 0))
    last = (live.sum(axis=0), np.arange(B))
    cost = np.abs(d[last]).sum(axis=1) + (charges * live).sum(axis=0)
    return {"cost": cost}, (d, moves, norms, curve, last)


def backward(cache: Any, douts: Arrays) -> Arrays:
    d, moves, norms, curve, last = cache
    # Where nothing moved, `moves` is zero, which makes the norm's gradient zero.
    dmoves = (curve * np.log(XI) / np.where(norms > 0, norms, 1))[:, :, None] * moves
    dd = np.zeros(d.shape)
    dd[1:] += dmoves
    dd[:-1] -= dmoves
    dd[last] += np.sign(d[last])
    dd *= douts["cost"][:, None]
    return {"d0": dd[0], "acts": dd[1:]}
