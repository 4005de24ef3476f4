"""The hierarchical encoder-decoder.

u_m = the last plus the mean state of Encoder(turn m)        s = the last state of Context(u_1, u_2, …)
y_t = Decoder([x_t, s]) + W s + b
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models.parts import (
    Back,
    backward,
    dense,
    embed,
    embed_sources,
    last_h,
    predict,
    stack,
)

__all__ = ["backward", "forward"]


def utterances(w: Arrays, x: Array, lengths: Array) -> tuple[Array, Back]:
    y, state, back_encoder = stack(w, "encoder", x, lengths)
    counts = np.maximum(lengths, 1)[:, None]

    def back(grads: Arrays, du: Array) -> Array:
        return back_encoder(grads, du / counts, last_h(state, du))[0]

    return state[0, :, 0] + y.sum(axis=0) / counts, back


def context(w: Arrays, batch: Arrays) -> tuple[Array, Back]:
    B, C = batch["source_lengths"].shape
    read, lengths, back_read = embed_sources(w, "words", batch)
    u, back_u = utterances(w, read, lengths)
    turns = (batch["source_lengths"] > 0).sum(axis=1)
    _, state, back_rnn = stack(w, "context_rnn", u.reshape(B, C, -1).transpose(1, 0, 2), turns)

    def back(grads: Arrays, ds: Array) -> None:
        du, _ = back_rnn(grads, 0, last_h(state, ds))
        back_read(grads, back_u(grads, du.transpose(1, 0, 2).reshape(u.shape)))

    return state[0, :, 0], back


def reply(w: Arrays, batch: Arrays, s: Array) -> tuple[Arrays, Back]:
    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    inputs = np.concatenate([x, np.broadcast_to(s, (len(x), *s.shape))], axis=2)
    y, _, back_decoder = stack(w, "decoder", inputs, batch["lengths"], None, batch.get("mask_layers"))
    topic, back_topic = dense(w, "topic", s)
    results, back_output = predict(w, batch, y + topic)

    def back(grads: Arrays, dnll: Array) -> Array:
        dy = back_output(grads, dnll)
        dx, ds = np.split(back_decoder(grads, dy)[0], [x.shape[2]], axis=2)
        back_x(grads, dx)
        return ds.sum(axis=0) + back_topic(grads, dy.sum(axis=0))[0]

    return results, back


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    s, back_context = context(w, batch)
    results, back_reply = reply(w, batch, s)
    return results, (w, lambda grads, dnll, dextra: back_context(grads, back_reply(grads, dnll)))
