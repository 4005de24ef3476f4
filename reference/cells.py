"""One step of each plain cell, after its two matrix products.

    from_x = W_ih x_t + b_ih        from_h = W_hh h_{t-1} + b_hh        both (B, G·H)

`forward(from_x, from_h, h, c)` returns the new h and c and a cache. `backward(cache, dh, dc)` returns
the gradients of those four arguments. A cell with no c passes it through.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rnnlg_cuda.reference.functions import Array, sigmoid

Stepped = tuple[Array, Array, Any]
Gradients = tuple[Array, Array, Array, Array]


def lstm_forward(from_x: Array, from_h: Array, h: Array, c: Array, added: Array | float = 0.0) -> Stepped:
    """`added` goes straight into the cell state; the SC-LSTM feeds its act in there."""
    i, f, g, o = np.split(from_x + from_h, 4, axis=1)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    c_new = f * c + i * g + added
    return o * np.tanh(c_new), c_new, (i, f, g, o, c, np.tanh(c_new))


def lstm_cell_gradient(cache: Any, dh: Array, dc: Array) -> Array:
    """The whole gradient of c_t, from later steps and through h_t. It is also that of `added`."""
    *_, o, _, tanh_c = cache
    return dc + dh * o * (1 - tanh_c**2)


def lstm_backward(cache: Any, dh: Array, dc: Array) -> Gradients:
    i, f, g, o, c, tanh_c = cache
    dc = lstm_cell_gradient(cache, dh, dc)
    di = dc * g * i * (1 - i)
    df = dc * c * f * (1 - f)
    dg = dc * i * (1 - g**2)
    do = dh * tanh_c * o * (1 - o)
    dgates = np.concatenate([di, df, dg, do], axis=1)
    return dgates, dgates, np.zeros_like(dh), dc * f


def gru_forward(from_x: Array, from_h: Array, h: Array, c: Array) -> Stepped:
    xr, xz, xn = np.split(from_x, 3, axis=1)
    hr, hz, hn = np.split(from_h, 3, axis=1)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    n = np.tanh(xn + r * hn)
    return (1 - z) * n + z * h, c, (r, z, n, hn, h)


def gru_backward(cache: Any, dh: Array, dc: Array) -> Gradients:
    r, z, n, hn, h = cache
    dn = dh * (1 - z) * (1 - n**2)
    dz = dh * (h - n) * z * (1 - z)
    dr = dn * hn * r * (1 - r)
    return np.concatenate([dr, dz, dn], axis=1), np.concatenate([dr, dz, dn * r], axis=1), dh * z, dc


def tanh_forward(from_x: Array, from_h: Array, h: Array, c: Array) -> Stepped:
    h_new = np.tanh(from_x + from_h)
    return h_new, c, 1 - h_new**2


def relu_forward(from_x: Array, from_h: Array, h: Array, c: Array) -> Stepped:
    h_new = np.maximum(from_x + from_h, 0)
    return h_new, c, h_new > 0


def elman_backward(slope: Array, dh: Array, dc: Array) -> Gradients:
    return dh * slope, dh * slope, np.zeros_like(dh), dc


class Cell(NamedTuple):
    forward: Callable[[Array, Array, Array, Array], Stepped]
    backward: Callable[[Any, Array, Array], Gradients]


CELLS = {
    "lstm": Cell(lstm_forward, lstm_backward),
    "gru": Cell(gru_forward, gru_backward),
    "rnn_tanh": Cell(tanh_forward, elman_backward),
    "rnn_relu": Cell(relu_forward, elman_backward),
}
