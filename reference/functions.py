"""Elementary functions, written so that they hold for saturated inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def within(lengths: Array | None, rows: int, size: int) -> Array:
    """(rows, size) booleans, true before each row's length. No lengths means full rows."""
    return np.arange(size) < (np.full(rows, size) if lengths is None else lengths)[:, None]
