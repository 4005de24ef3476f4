"""The output layer and its cross-entropy:  loss_n = -log softmax(W hidden_n + b)[target_n].

Inputs: hidden (N,H), weight (V,H), targets (N), optionally bias (V). A negative target marks padding,
which costs nothing. Result: losses (N).
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Arrays, log_softmax


def forward(p: Arrays) -> tuple[Arrays, Any]:
    real = np.flatnonzero(p["targets"] >= 0)
    log_p = log_softmax(p["hidden"][real] @ p["weight"].T + p.get("bias", 0))
    losses = np.zeros(len(p["targets"]))
    losses[real] = -log_p[np.arange(len(real)), p["targets"][real]]
    return {"losses": losses}, (p, real, log_p)


def backward(cache: Any, douts: Arrays) -> Arrays:
    p, real, log_p = cache
    dlogits = np.exp(log_p)
    dlogits[np.arange(len(real)), p["targets"][real]] -= 1
    dlogits *= douts["losses"][real, None]
    dhidden = np.zeros(p["hidden"].shape)
    dhidden[real] = dlogits @ p["weight"]
    grads = {"hidden": dhidden, "weight": dlogits.T @ p["hidden"][real]}
    return grads | ({"bias": dlogits.sum(axis=0)} if "bias" in p else {})
