"""Additive attention (Bahdanau et al. 2015), on queries and keys that are already projected.

    e_j = vᵀ tanh(query + key_j)      α = softmax(e)      context = Σ_j α_j value_j

Inputs: query (B,Q,A), keys (B,S,A), v (A), values (B,S,E), optionally lengths (B).
Results: context (B,Q,E) and weights (B,Q,S). A row with no sources gives zeros.
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Arrays, within


def forward(p: Arrays) -> tuple[Arrays, Any]:
    B, S, _ = p["keys"].shape
    real = within(p.get("lengths"), B, S)
    keys, values = (np.where(real[:, :, None], p[name], 0) for name in ("keys", "values"))
    hidden = np.tanh(p["query"][:, :, None] + keys[:, None])  # (B,Q,S,A)
    scores = np.where(real[:, None], hidden @ p["v"], np.finfo(float).min)
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    weights = weights / weights.sum(axis=2, keepdims=True) * real[:, None]
    return {"context": weights @ values, "weights": weights}, (p["v"], values, hidden, weights)


def backward(cache: Any, douts: Arrays) -> Arrays:
    v, values, hidden, weights = cache
    dcontext = douts.get("context", np.zeros((*weights.shape[:2], values.shape[2])))
    dweights = dcontext @ values.transpose(0, 2, 1) + douts.get("weights", 0)
    dscores = weights * (dweights - (weights * dweights).sum(axis=2, keepdims=True))
    dsum = dscores[..., None] * v * (1 - hidden**2)
    return {
        "query": dsum.sum(axis=2),
        "keys": dsum.sum(axis=1),
        "v": (dscores[..., None] * hidden).sum(axis=(0, 1, 2)),
        "values": weights.transpose(0, 2, 1) @ dcontext,
    }
