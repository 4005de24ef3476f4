"""The sampler of `generation.py` for JAX's `lax.scan` under `jit`."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.backend import clear_backends

from bench.measure import Run

Array = Any


def samplers(arrays: dict[str, np.ndarray], uniforms: np.ndarray, threads: int) -> tuple[Run, Run]:
    """The first draws as `decoding.sample` does, from `uniforms` (T,B). The second is `categorical`."""
    os.environ["PJRT_NPROC"] = str(threads)  # XLA sizes its pool as a back end starts
    clear_backends()
    (T, B), (V, H) = uniforms.shape, arrays["2.weight"].shape

    def sampled(p: dict[str, Array], noise: Array, draw: Any) -> Array:
        def projected(x: Array) -> Array:
            return x @ p["1.weight_ih"].T + p["1.bias_ih"]

        table = projected(p["0.weight"]) if V < T * B else None  # where that saves work

        def step(carry: tuple[Array, Array], chance: Array) -> tuple[tuple[Array, Array], Array]:
            tokens, h = carry
            xr, xz, xn = jnp.split(
                projected(p["0.weight"][tokens]) if table is None else table[tokens], 3, axis=1
            )
            hr, hz, hn = jnp.split(h @ p["1.weight_hh"].T + p["1.bias_hh"], 3, axis=1)
            new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
            h = new + jax.nn.sigmoid(xz + hz) * (h - new)
            tokens = draw(chance, h @ p["2.weight"].T + p["2.bias"])
            return (tokens, h), tokens

        return jax.lax.scan(step, (jnp.zeros(B, jnp.int32), jnp.zeros((B, H))), noise)[1].T

    def by_the_running_sum(uniform: Array, logits: Array) -> Array:
        cumulative = jnp.cumsum(jnp.exp(logits - logits.max(axis=1, keepdims=True)), axis=1)
        return (cumulative < (1 - uniform[:, None]) * cumulative[:, -1:]).sum(axis=1)

    weights, compiled = jax.tree.map(jnp.asarray, arrays), jax.jit(sampled, static_argnums=2)
    noise, keys = jnp.asarray(uniforms), jax.random.split(jax.random.key(0), T)
    return (
        lambda: compiled(weights, noise, by_the_running_sum).tolist(),
        lambda: compiled(weights, keys, jax.random.categorical).tolist(),
    )
