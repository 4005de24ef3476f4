"""The gallery's cells for JAX's `lax.scan` under `jit`, as someone who wanted them fast would write them.

Each takes the weights under the gallery's names, and all of x. It does the work that needs no state for
all steps at once, and returns that with the step that is left.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax.extend.backend import clear_backends
from jax.nn import log_sigmoid, sigmoid, silu, softmax, softplus

from bench.measure import Run
from rnnlg_cuda.reference.gallery import ALPHA, BETA, EPSILON, SLOPE, ZONEOUT

Array = Any
Weights = dict[str, Array]
State = tuple[Array, ...]
Hoisted = tuple[Any, Callable[[State, Any], State]]


def linear(p: Weights, name: str, x: Array, suffix: str = "") -> Array:
    return x @ p[f"{name}.weight{suffix}"].T + p.get(f"{name}.bias{suffix}", 0)


def layer_norm(p: Weights, name: str, x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=EPSILON) * p[f"{name}.weight"] + p[f"{name}.bias"]


def lstm(gates: Array, c: Array) -> State:
    i, f, g, o = jnp.split(gates, 4, axis=1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def layer_norm_lstm(p: Weights, x: Array) -> Hoisted:
    def step(state: State, from_x: Array) -> State:
        i, f, g, o = jnp.split(from_x + layer_norm(p, "norm_h", linear(p, "from_h", state[0])), 4, axis=1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        return sigmoid(o) * jnp.tanh(layer_norm(p, "norm_c", c)), c

    return layer_norm(p, "norm_x", linear(p, "from_x", x)), step


def layer_norm_gru(p: Weights, x: Array) -> Hoisted:
    def normalised(side: str, value: Array) -> State:
        product = linear(p, f"from_{side}", value)
        gates, new = jnp.split(product, [2 * product.shape[-1] // 3], axis=-1)
        return layer_norm(p, f"gates_{side}", gates), layer_norm(p, f"new_{side}", new)

    def step(state: State, from_x: State) -> State:
        (h,), (gx, nx), (gh, nh) = state, from_x, normalised("h", state[0])
        z, r = jnp.split(sigmoid(gx + gh), 2, axis=1)
        return (h + z * (jnp.tanh(nx + r * nh) - h),)

    return normalised("x", x), step


def peephole_lstm(p: Weights, x: Array) -> Hoisted:
    (w_x, w_h), (to_i, to_f, to_o) = jnp.split(p["gates.weight"].T, [x.shape[2]]), p["peepholes"]

    def step(state: State, from_x: Array) -> State:
        h, c = state
        i, f, g, o = jnp.split(from_x + h @ w_h, 4, axis=1)
        c = sigmoid(f + to_f * c) * c + sigmoid(i + to_i * c) * jnp.tanh(g)
        return sigmoid(o + to_o * c) * jnp.tanh(c), c

    return x @ w_x + p["gates.bias"], step


def projected_lstm(p: Weights, x: Array) -> Hoisted:
    def step(state: State, from_x: Array) -> State:
        wide, c = lstm(from_x + linear(p, "from_h", state[0]), state[1])
        return linear(p, "projection", wide), c

    return linear(p, "from_x", x), step


def zoneout_lstm(p: Weights, x: Array) -> Hoisted:
    def step(state: State, from_x: Array) -> State:
        stepped = lstm(from_x + linear(p, "lstm", state[0], "_hh"), state[1])
        changes = zip(state, stepped, ZONEOUT.values(), strict=True)
        return tuple(rate * old + (1 - rate) * new for old, new, rate in changes)

    return linear(p, "lstm", x, "_ih"), step


def mogrifier_lstm(p: Weights, x: Array) -> Hoisted:
    """The state gates x before any product with it, so nothing can be done ahead."""

    def step(state: State, x: Array) -> State:
        h, c = state
        for n in range(sum(name.startswith("rounds") for name in p)):
            gate = 2 * sigmoid(linear(p, f"rounds.{n}", x if n % 2 else h))
            x, h = (x, gate * h) if n % 2 else (gate * x, h)
        return lstm(linear(p, "lstm", x, "_ih") + linear(p, "lstm", h, "_hh"), c)

    return x, step


def slstm(p: Weights, x: Array) -> Hoisted:
    def step(state: State, from_x: Array) -> State:
        h, c, n, m = state
        i, f, z, o = jnp.split(from_x + linear(p, "from_h", h), 4, axis=1)
        f = log_sigmoid(f) + m
        m = jnp.where(n == 0, i, jnp.maximum(f, i))
        i, f = jnp.exp(i - m), jnp.exp(jnp.minimum(f - m, 0))
        c, n = f * c + i * jnp.tanh(z), f * n + i
        return sigmoid(o) * c / n, c, n, m

    return linear(p, "from_x", x), step


def attention_lstm(p: Weights, x: Array, sources: Array, mask: Array) -> Hoisted:
    keys, (w_x, w_read) = linear(p, "keys", sources), jnp.split(p["lstm.weight_ih"].T, [x.shape[2]])

    def step(state: State, from_x: Array) -> State:
        h, c = state
        scores = linear(p, "score", jnp.tanh(keys + linear(p, "query", h)[:, None]))[:, :, 0]
        read = jnp.einsum("bs,bse->be", softmax(jnp.where(mask, scores, -jnp.inf)), sources)
        return lstm(from_x + read @ w_read + linear(p, "lstm", h, "_hh"), c)

    return x @ w_x + p["lstm.bias_ih"], step


def spiking_lif(p: Weights, x: Array) -> Hoisted:
    def step(state: State, from_x: Array) -> State:
        spikes, current, potential = state
        current = ALPHA * current + from_x + linear(p, "from_h", spikes)
        potential = BETA * potential + current - spikes
        smooth = (potential - 1) / (1 + SLOPE * jnp.abs(potential - 1))
        return (potential > 1) + (smooth - jax.lax.stop_gradient(smooth)), current, potential

    return linear(p, "from_x", x), step


def selective_ssm(p: Weights, x: Array) -> Hoisted:
    (u, gate), a = jnp.split(silu(linear(p, "from_x", x)), 2, axis=2), -jnp.exp(p["log_decay"])

    def step(state: State, from_x: State) -> State:
        u, gate, delta, b, c = from_x
        memory = jnp.exp(delta[:, :, None] * a) * state[1] + (delta * u)[:, :, None] * b[:, None]
        return (jnp.einsum("bhn,bn->bh", memory, c) + p["skip"] * u) * gate, memory

    delta = softplus(linear(p, "step_size", u))
    return (u, gate, delta, *jnp.split(linear(p, "select", u), 2, axis=2)), step


def delta_net(p: Weights, x: Array) -> Hoisted:
    rate = sigmoid(linear(p, "rate", x))
    q, k, v, gate = (t.reshape(*rate.shape, -1) for t in jnp.split(silu(linear(p, "from_x", x)), 4, axis=2))
    q, k = (t / jnp.linalg.norm(t, axis=3, keepdims=True) for t in (q, k))

    def step(state: State, from_x: State) -> State:
        q, k, v, gate, rate = from_x
        change = rate[:, :, None] * (v - jnp.einsum("bhk,bhkv->bhv", k, state[1]))
        memory = state[1] + k[:, :, :, None] * change[:, :, None]
        read = jnp.einsum("bhk,bhkv->bhv", q, memory)
        read *= jax.lax.rsqrt((read**2).mean(axis=2, keepdims=True) + EPSILON)
        return (read * gate).reshape(len(q), -1), memory

    return (q, k, v, gate, rate), step


CELLS: dict[str, Callable[..., Hoisted]] = {
    "LayerNormLSTM": layer_norm_lstm,
    "LayerNormGRU": layer_norm_gru,
    "PeepholeLSTM": peephole_lstm,
    "ProjectedLSTM": projected_lstm,
    "ZoneoutLSTM": zoneout_lstm,
    "MogrifierLSTM": mogrifier_lstm,
    "SLSTM": slstm,
    "AttentionLSTM": attention_lstm,
    "SpikingLIF": spiking_lif,
    "SelectiveSSM": selective_ssm,
    "DeltaNet": delta_net,
}


def with_gradients(
    cell: torch.nn.Module, arguments: Sequence[Any], learnt: Sequence[torch.Tensor], threads: int
) -> Run:
    """As `measure.with_gradients` over the cell's loop, to the same tensors. It gives JAX's arrays."""
    os.environ["PJRT_NPROC"] = str(threads)  # XLA sizes its pool as a back end starts
    clear_backends()
    hoist = CELLS[type(cell).__name__]
    tensors, structure = jax.tree.flatten((dict(cell.named_parameters()), *arguments))
    places = [next(i for i, t in enumerate(tensors) if t is wanted) for wanted in learnt]
    arrays = [jnp.asarray(t.detach().numpy()) for t in tensors]

    def forward_and_backward(arrays: list[Array], seed: Array) -> list[Array]:
        def forward(*varied: Array) -> Array:
            chosen = dict(enumerate(arrays)) | dict(zip(places, varied, strict=True))
            p, x, state, *context = jax.tree.unflatten(structure, chosen.values())
            ahead, step = hoist(p, x, *context)
            output = jax.lax.scan(lambda state, x: (new := step(state, x), new[0]), state, ahead)[1]
            return linear(p, "projection", output) if hoist is delta_net else output  # no step reads it

        output, backward = jax.vjp(forward, *(arrays[i] for i in places))
        return [output, *backward(seed)]

    x, state = arguments[:2]
    seed = torch.randn(len(x), *state[0].shape, generator=torch.Generator().manual_seed(0))
    compiled, inputs = jax.jit(forward_and_backward), (arrays, jnp.asarray(seed.numpy()))
    return lambda: jax.block_until_ready(compiled(*inputs))
