"""Backpropagation through time over rows of different lengths, for any step.

A step maps (parameters, x_t, state) to (state, what it emits, cache). Past a row's length its state
stands still and it emits zeros.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays, within

Step = Callable[[Arrays, Array, Arrays], tuple[Arrays, Arrays, Any]]
# (parameters, cache, state's gradient, emitted gradient, running parameter gradients) → (dx_t, dstate)
StepBackward = Callable[[Arrays, Any, Arrays, Arrays, Arrays], tuple[Array, Arrays]]


def forward(step: Step, p: Arrays, state: Arrays, reverse: bool = False) -> tuple[Arrays, Any]:
    """Runs over p["x"] (T,B,I). Returns the emitted (T,B,·) arrays and the last state, in one dict."""
    T, B, _ = p["x"].shape
    live = within(p.get("lengths"), B, T).T[:, :, None]
    emitted: dict[int, Arrays] = {}
    caches = []
    for t in reversed(range(T)) if reverse else range(T):
        new, out, cache = step(p, np.where(live[t], p["x"][t], 0), state)
        state = {name: np.where(live[t], new[name], state[name]) for name in state}
        emitted[t] = {name: np.where(live[t], value, 0) for name, value in out.items()}
        caches.append((t, cache))
    stacked = {name: np.stack([emitted[t][name] for t in range(T)]) for name in emitted[0]}
    return stacked | state, (p, live, caches, stacked, state)


def backward(step: StepBackward, cache: Any, douts: Arrays) -> Arrays:
    """`douts` may leave out results that have no gradient. The state `h` is the input `h0`."""
    p, live, caches, stacked, state = cache
    demitted = {name: douts.get(name, np.zeros_like(value)) for name, value in stacked.items()}
    dstate = {name: douts.get(name, np.zeros_like(value)) for name, value in state.items()}
    grads = {name: np.zeros(value.shape) for name, value in p.items()}
    for t, step_cache in reversed(caches):
        dnew = {name: np.where(live[t], value, 0) for name, value in dstate.items()}
        dout = {name: np.where(live[t], value[t], 0) for name, value in demitted.items()}
        grads["x"][t], dold = step(p, step_cache, dnew, dout, grads)
        dstate = {name: np.where(live[t], dold[name], dstate[name]) for name in dstate}
    grads |= {f"{name}0": value for name, value in dstate.items()}
    return {name: grads[name] for name in p if name not in ("lengths", "source_lengths", "mask")}


def accumulate(grads: Arrays, name: str, value: Array) -> None:
    """Adds to the gradient of an optional input, if that input was given."""
    if name in grads:
        grads[name] += value
