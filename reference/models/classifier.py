"""The convolutional reranker, which reads a sentence and predicts its act.

u_t = relu(W [x_{t-1}, x_t, x_{t+1}] + b)        u = max_t u_t
nll = -log softmax(W_a u + b_a)[type] - Σ_k log Bernoulli(d0_k; σ(W_f u + b_f)_k)
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference import embedding, output_loss
from rnnlg_cuda.reference.functions import Arrays, sigmoid, within


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    T, B = batch["words"].shape
    live = within(batch["lengths"], B, T).T[:, :, None]
    kept = live * batch.get("mask_x", 1)
    x = np.pad(w["words"][batch["words"]] * kept, ((1, 1), (0, 0), (0, 0)))
    windows = np.concatenate([x[:-2], x[1:-1], x[2:]], axis=2)
    found = np.maximum(windows @ w["filters.weight"].T + w["filters.bias"], 0) * live
    u = found.max(axis=0)
    # Row 0 of the act types stands for an unseen one, which is not scored.
    of_type = {
        "hidden": u,
        "weight": w["to_type.weight"],
        "bias": w["to_type.bias"],
        "targets": batch["type"] - 1,
    }
    scored, type_cache = output_loss.forward(of_type)
    logits = u @ w["to_features.weight"].T + w["to_features.bias"]
    nll = scored["losses"] + (np.logaddexp(0, logits) - batch["d0"] * logits).sum(axis=1)
    return {"nll": nll, "extra": np.zeros(B)}, (w, batch, kept, windows, found, u, type_cache, logits)


def backward(cache: Any, douts: Arrays) -> Arrays:
    w, batch, kept, windows, found, u, type_cache, logits = cache
    dtype = output_loss.backward(type_cache, {"losses": douts["nll"]})
    dlogits = (sigmoid(logits) - batch["d0"]) * douts["nll"][:, None]
    du = dtype["hidden"] + dlogits @ w["to_features.weight"]
    winners = (found == u) & (u > 0)
    dfound = du * winners / np.maximum(winners.sum(axis=0), 1)
    before, dx, after = np.split(dfound @ w["filters.weight"], 3, axis=2)
    dx[:-1] += before[1:]
    dx[1:] += after[:-1]
    return {
        "words": embedding.backward(w["words"], batch["words"], dx * kept),
        "filters.weight": np.einsum("tbo,tbi->oi", dfound, windows),
        "filters.bias": dfound.sum(axis=(0, 1)),
        "to_type.weight": dtype["weight"],
        "to_type.bias": dtype["bias"],
        "to_features.weight": dlogits.T @ u,
        "to_features.bias": dlogits.sum(axis=0),
    }
