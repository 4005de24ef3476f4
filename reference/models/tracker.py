"""The belief trackers. Over the states y_j of a bidirectional GRU, slot q scores its choices:

    keep: 0        special: w_q · attention(query_q, y) + b_q        the value at token j: u_q · y_j + c_q

nll = -Σ_q log Σ_{right choices} softmax(over the possible choices).
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference import additive_attention
from rnnlg_cuda.reference.functions import Array, Arrays, log_softmax
from rnnlg_cuda.reference.models.parts import backward, dense, embed, stack

__all__ = ["backward", "forward"]


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    (T, B), mask = batch["words"].shape, batch.get("mask_y", 1)
    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    states, _, back_encoder = stack(w, "encoder", x, batch["lengths"])
    y = (states * mask).transpose(1, 0, 2)
    keys, back_keys = dense(w, "keys", y)
    asked = {"query": np.stack([w["queries"]] * B), "keys": keys, "v": w["v"], "values": y}
    attended, cache = additive_attention.forward(asked | {"lengths": batch["lengths"]})
    special = (attended["context"] * w["special.weight"]).sum(axis=2) + w["special.bias"]
    pointed, back_pointer = dense(w, "pointer", y[:, 1:])
    logits = np.dstack([np.zeros(special.shape), special, pointed.transpose(0, 2, 1)])
    p = np.exp(log_softmax(np.where(batch["possible"][:, :, : T + 1], logits, -np.inf)))
    right = p * batch["right"][:, :, : T + 1]

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        dlogits = (p - right / right.sum(axis=2, keepdims=True)) * dnll[:, None, None]
        grads["special.weight"] += (dlogits[:, :, 1:2] * attended["context"]).sum(axis=0)
        grads["special.bias"] += dlogits[:, :, 1].sum(axis=0)
        found = additive_attention.backward(cache, {"context": dlogits[:, :, 1:2] * w["special.weight"]})
        grads["queries"] += found["query"].sum(axis=0)
        grads["v"] += found["v"]
        dy = found["values"] + back_keys(grads, found["keys"])[0]
        dy[:, 1:] += back_pointer(grads, dlogits[:, :, 2:].transpose(0, 2, 1))[0]
        back_x(grads, back_encoder(grads, dy.transpose(1, 0, 2) * mask)[0])

    return {"nll": -np.log(right.sum(axis=2)).sum(axis=1), "extra": np.zeros(B)}, (w, back)
