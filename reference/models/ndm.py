"""The task-oriented system's generator.

action_t = tanh(W intent + b + M[matches] + Σ_s α_ts P[belief_s])        α is attention, or all ones
y_t = tanh(U [LSTM([x_t, action_t]), action_t] + c)
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models import parts
from rnnlg_cuda.reference.models.parts import Back, backward, dense, embed, stack

__all__ = ["backward", "forward"]


def _attending(
    w: Arrays, x: Array, lengths: Array, fixed: Array, beliefs: Array
) -> tuple[Array, Array, Back]:
    out, back_layer = parts.attentive(w, "attentive", x, beliefs, {"lengths": lengths, "context_bias": fixed})

    def back(grads: Arrays, dh: Array, dactions: Array) -> tuple[Array, Array, Array]:
        found = back_layer(grads, dh, dactions)
        return found["x"], found["context_bias"], found["sources"]

    return out["y"], out["contexts"], back


def _summing(w: Arrays, x: Array, lengths: Array, fixed: Array, beliefs: Array) -> tuple[Array, Array, Back]:
    action = np.tanh(fixed + beliefs.sum(axis=1))
    actions = np.broadcast_to(action, x.shape)
    h, _, back_layer = stack(w, "decoder", np.concatenate([x, actions], axis=2), lengths)

    def back(grads: Arrays, dh: Array, dactions: Array) -> tuple[Array, Array, Array]:
        dx, dread = np.split(back_layer(grads, dh)[0], 2, axis=2)
        dsum = (dactions + dread).sum(axis=0) * (1 - action**2)
        return dx, dsum, np.broadcast_to(dsum[:, None], beliefs.shape)

    return h, actions, back


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    heard, lengths, back_heard = parts.embed_sources(w, "words", batch)
    _, state, back_encoder = stack(w, "encoder", heard, lengths)
    intent, back_intent = dense(w, "intent", state[0, :, 0])
    matches, back_matches = embed(w, "matches", batch["matches"])
    beliefs, back_beliefs = embed(w, "beliefs", batch["beliefs"])
    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    core = _attending if "attentive.v" in w else _summing
    h, actions, back_core = core(w, x, batch["lengths"], intent + matches, beliefs)
    y, back_readout = dense(w, "readout", h, actions, tanh=True)
    results, back_output = parts.predict(w, batch, y)

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        dx, dfixed, dbeliefs = back_core(grads, *back_readout(grads, back_output(grads, dnll)))
        back_x(grads, dx)
        back_beliefs(grads, dbeliefs)
        back_matches(grads, dfixed)
        back_heard(grads, back_encoder(grads, 0, parts.last_h(state, *back_intent(grads, dfixed)))[0])

    return results, (w, back)
