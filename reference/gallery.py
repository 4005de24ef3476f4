"""The cells of `rnnlg_cuda.cells`, with their weights under the same names.

Each step here returns its result and a function that takes it back: from the result's gradient to the
arguments'. The parameters' gradients are added up in `grads` on the way.
A state that is a matrix is held flat, as (B,·).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnlg_cuda.reference import unroll
from rnnlg_cuda.reference.cells import lstm_backward, lstm_forward
from rnnlg_cuda.reference.functions import Array, Arrays, log_softmax, sigmoid

Back = Callable[..., Any]
Stepped = tuple[Arrays, Back]  # the new state; and (its gradient, grads) → those of x and the old state
Cell = Callable[[Arrays, Array, Arrays], Stepped]
EPSILON = 1e-5
ZONEOUT = {"h": 0.05, "c": 0.5}
ALPHA, BETA, SLOPE = 0.2, 0.5, 2  # of the spiking cell


def linear(p: Arrays, name: str, x: Array, suffix: str = "") -> tuple[Array, Back]:
    weight, bias = f"{name}.weight{suffix}", f"{name}.bias{suffix}"

    def back(dy: Array, grads: Arrays) -> Array:
        rows = dy.reshape(-1, dy.shape[-1])
        grads[weight] += rows.T @ x.reshape(len(rows), -1)
        unroll.accumulate(grads, bias, rows.sum(axis=0))
        return dy @ p[weight]

    return x @ p[weight].T + p.get(bias, 0), back


def layer_norm(p: Arrays, name: str, x: Array) -> tuple[Array, Back]:
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
    z = (x - x.mean(axis=1, keepdims=True)) / deviation

    def back(dy: Array, grads: Arrays) -> Array:
        grads[f"{name}.weight"] += (dy * z).sum(axis=0)
        grads[f"{name}.bias"] += dy.sum(axis=0)
        dz = dy * p[f"{name}.weight"]
        return (dz - dz.mean(axis=1, keepdims=True) - z * (dz * z).mean(axis=1, keepdims=True)) / deviation

    return z * p[f"{name}.weight"] + p[f"{name}.bias"], back


def silu(x: Array) -> tuple[Array, Back]:
    return x * sigmoid(x), lambda dy: dy * sigmoid(x) * (1 + x * sigmoid(-x))


def unit_length(x: Array) -> tuple[Array, Back]:
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    y = x / length
    return y, lambda dy: (dy - y * (dy * y).sum(axis=-1, keepdims=True)) / length


def rms_norm(x: Array) -> tuple[Array, Back]:
    size = np.sqrt((x**2).mean(axis=-1, keepdims=True) + EPSILON)
    y = x / size
    return y, lambda dy: (dy - y * (dy * y).mean(axis=-1, keepdims=True)) / size


def lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    (from_x, back_x), (from_h, back_h) = linear(p, "lstm", x, "_ih"), linear(p, "lstm", s["h"], "_hh")
    h, c, cache = lstm_forward(from_x, from_h, s["h"], s["c"])

    def back(d: Arrays, grads: Arrays) -> Any:
        dgates, _, _, dc = lstm_backward(cache, d["h"], d["c"])
        return back_x(dgates, grads), {"h": back_h(dgates, grads), "c": dc}

    return {"h": h, "c": c}, back


def layer_norm_lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    (from_x, back_x), (from_h, back_h) = linear(p, "from_x", x), linear(p, "from_h", s["h"])
    (nx, back_nx), (nh, back_nh) = layer_norm(p, "norm_x", from_x), layer_norm(p, "norm_h", from_h)
    i, f, g, o = np.split(nx + nh, 4, axis=1)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    c = f * s["c"] + i * g
    nc, back_nc = layer_norm(p, "norm_c", c)

    def back(d: Arrays, grads: Arrays) -> Any:
        dc = d["c"] + back_nc(d["h"] * o * (1 - np.tanh(nc) ** 2), grads)
        di, df, dg = dc * g * i * (1 - i), dc * s["c"] * f * (1 - f), dc * i * (1 - g**2)
        dgates = np.hstack([di, df, dg, d["h"] * np.tanh(nc) * o * (1 - o)])
        return back_x(back_nx(dgates, grads), grads), {
            "h": back_h(back_nh(dgates, grads), grads),
            "c": dc * f,
        }

    return {"h": o * np.tanh(nc), "c": c}, back


def layer_norm_gru(p: Arrays, x: Array, s: Arrays) -> Stepped:
    def normalised(side: str, value: Array) -> tuple[Array, Array, Back]:
        product, back_product = linear(p, f"from_{side}", value)
        gates, new = np.split(product, [2 * s["h"].shape[1]], axis=1)
        (gates, back_gates), (new, back_new) = (
            layer_norm(p, f"gates_{side}", gates),
            layer_norm(p, f"new_{side}", new),
        )

        def back(dgates: Array, dnew: Array, grads: Arrays) -> Array:
            return back_product(np.hstack([back_gates(dgates, grads), back_new(dnew, grads)]), grads)

        return gates, new, back

    (gx, nx, back_x), (gh, nh, back_h) = normalised("x", x), normalised("h", s["h"])
    z, r = np.split(sigmoid(gx + gh), 2, axis=1)
    n = np.tanh(nx + r * nh)

    def back(d: Arrays, grads: Arrays) -> Any:
        dn = d["h"] * z * (1 - n**2)
        dgates = np.hstack([d["h"] * (n - s["h"]) * z * (1 - z), dn * nh * r * (1 - r)])
        return back_x(dgates, dn, grads), {"h": d["h"] * (1 - z) + back_h(dgates, dn * r, grads)}

    return {"h": (1 - z) * s["h"] + z * n}, back


def peephole_lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    gates, back_gates = linear(p, "gates", np.hstack([x, s["h"]]))
    (i, f, g, o), (to_i, to_f, to_o) = np.split(gates, 4, axis=1), p["peepholes"]
    i, f, g = sigmoid(i + to_i * s["c"]), sigmoid(f + to_f * s["c"]), np.tanh(g)
    c = f * s["c"] + i * g
    o = sigmoid(o + to_o * c)

    def back(d: Arrays, grads: Arrays) -> Any:
        do = d["h"] * np.tanh(c) * o * (1 - o)
        dc = d["c"] + d["h"] * o * (1 - np.tanh(c) ** 2) + do * to_o
        di, df, dg = dc * g * i * (1 - i), dc * s["c"] * f * (1 - f), dc * i * (1 - g**2)
        grads["peepholes"] += np.stack([di * s["c"], df * s["c"], do * c]).sum(axis=1)
        dx, dh = np.split(back_gates(np.hstack([di, df, dg, do]), grads), [x.shape[1]], axis=1)
        return dx, {"h": dh, "c": dc * f + di * to_i + df * to_f}

    return {"h": o * np.tanh(c), "c": c}, back


def projected_lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    (from_x, back_x), (from_h, back_h) = linear(p, "from_x", x), linear(p, "from_h", s["h"])
    wide, c, cache = lstm_forward(from_x, from_h, s["h"], s["c"])
    h, back_projection = linear(p, "projection", wide)

    def back(d: Arrays, grads: Arrays) -> Any:
        dgates, _, _, dc = lstm_backward(cache, back_projection(d["h"], grads), d["c"])
        return back_x(dgates, grads), {"h": back_h(dgates, grads), "c": dc}

    return {"h": h, "c": c}, back


def zoneout_lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    """At inference, where each unit moves by its expected share."""
    new, back_lstm = lstm(p, x, s)

    def back(d: Arrays, grads: Arrays) -> Any:
        dx, dold = back_lstm({name: (1 - rate) * d[name] for name, rate in ZONEOUT.items()}, grads)
        return dx, {name: dold[name] + rate * d[name] for name, rate in ZONEOUT.items()}

    return {name: rate * s[name] + (1 - rate) * new[name] for name, rate in ZONEOUT.items()}, back


def mogrifier_lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    pair, rounds = [x, s["h"]], list[Any]()
    while f"rounds.{len(rounds)}.weight" in p:
        gated = len(rounds) % 2
        product, back_product = linear(p, f"rounds.{len(rounds)}", pair[1 - gated])
        rounds.append((gated, pair[gated], sigmoid(product), back_product))
        pair[gated] = 2 * sigmoid(product) * pair[gated]
    new, back_lstm = lstm(p, pair[0], s | {"h": pair[1]})

    def back(d: Arrays, grads: Arrays) -> Any:
        dx, dold = back_lstm(d, grads)
        dpair = [dx, dold["h"]]
        for gated, before, gate, back_product in reversed(rounds):
            dpair[1 - gated] += back_product(dpair[gated] * 2 * before * gate * (1 - gate), grads)
            dpair[gated] *= 2 * gate
        return dpair[0], dold | {"h": dpair[1]}

    return new, back


def slstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    (from_x, back_x), (from_h, back_h) = linear(p, "from_x", x), linear(p, "from_h", s["h"])
    log_i, raw_f, z, o = np.split(from_x + from_h, 4, axis=1)
    log_f, z, o = s["m"] - np.logaddexp(0, -raw_f), np.tanh(z), sigmoid(o)
    by_input = (s["n"] == 0) | (log_i > log_f)
    m = np.where(by_input, log_i, log_f)
    i, f = np.exp(log_i - m), np.exp(np.minimum(log_f - m, 0))
    c, n = f * s["c"] + i * z, f * s["n"] + i

    def back(d: Arrays, grads: Arrays) -> Any:
        dc, dn = d["c"] + d["h"] * o / n, d["n"] - d["h"] * o * c / n**2
        di, df = (dc * z + dn) * i, (dc * s["c"] + dn * s["n"]) * f * (log_f <= m)
        dm = d["m"] - di - df
        di, df = di + dm * by_input, df + dm * ~by_input
        dgates = np.hstack([di, df * sigmoid(-raw_f), dc * i * (1 - z**2), d["h"] * c / n * o * (1 - o)])
        return back_x(dgates, grads), {"h": back_h(dgates, grads), "c": dc * f, "n": dn * f, "m": df}

    return {"h": o * c / n, "c": c, "n": n, "m": m}, back


def attention_lstm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    (keys, back_keys), (query, back_query) = linear(p, "keys", p["sources"]), linear(p, "query", s["h"])
    matched = np.tanh(keys + query[:, None])
    scores, back_scores = linear(p, "score", matched)
    weights = np.exp(log_softmax(np.where(p["mask"], scores[:, :, 0], -np.inf)))[:, :, None]
    new, back_lstm = lstm(p, np.hstack([x, (weights * p["sources"]).sum(axis=1)]), s)

    def back(d: Arrays, grads: Arrays) -> Any:
        dboth, dold = back_lstm(d, grads)
        dx, dread = np.split(dboth, [x.shape[1]], axis=1)
        dweights = (dread[:, None] * p["sources"]).sum(axis=2, keepdims=True)
        dscores = weights * (dweights - (dweights * weights).sum(axis=1, keepdims=True))
        dsum = back_scores(dscores, grads) * (1 - matched**2)
        grads["sources"] += weights * dread[:, None] + back_keys(dsum, grads)
        return dx, dold | {"h": dold["h"] + back_query(dsum.sum(axis=1), grads)}

    return new, back


def heaviside(x: Array) -> Array:
    return np.heaviside(x, 0)


def fast_sigmoid(x: Array) -> Array:
    return x / (1 + SLOPE * np.abs(x))


def spiking_lif(p: Arrays, x: Array, s: Arrays, fire: Callable[[Array], Array] = heaviside) -> Stepped:
    """h is the spikes, c the current, n the potential. The gradient is exact if `fire` is `fast_sigmoid`."""
    (from_x, back_x), (from_h, back_h) = linear(p, "from_x", x), linear(p, "from_h", s["h"])
    current = ALPHA * s["c"] + from_x + from_h
    potential = BETA * s["n"] + current - s["h"]

    def back(d: Arrays, grads: Arrays) -> Any:
        dpotential = d["n"] + d["h"] / (1 + SLOPE * np.abs(potential - 1)) ** 2
        dcurrent = d["c"] + dpotential
        dold = {"h": back_h(dcurrent, grads) - dpotential, "c": ALPHA * dcurrent, "n": BETA * dpotential}
        return back_x(dcurrent, grads), dold

    return {"h": fire(potential - 1), "c": current, "n": potential}, back


def selective_ssm(p: Arrays, x: Array, s: Arrays) -> Stepped:
    from_x, back_x = linear(p, "from_x", x)
    both, back_silu = silu(from_x)
    u, gate = np.split(both, 2, axis=1)
    (raw_delta, back_delta), (selected, back_select) = linear(p, "step_size", u), linear(p, "select", u)
    delta, (b, c), a = np.logaddexp(0, raw_delta), np.split(selected, 2, axis=1), -np.exp(p["log_decay"])
    old, decay = s["c"].reshape(-1, *a.shape), np.exp(np.einsum("bh,hn->bhn", delta, a))
    memory = decay * old + np.einsum("bh,bn->bhn", delta * u, b)
    y = np.einsum("bhn,bn->bh", memory, c) + p["skip"] * u

    def back(d: Arrays, grads: Arrays) -> Any:
        dy = d["h"] * gate
        dmemory = d["c"].reshape(old.shape) + np.einsum("bh,bn->bhn", dy, c)
        dexponent, dstored = dmemory * old * decay, np.einsum("bhn,bn->bh", dmemory, b)
        grads["skip"] += (dy * u).sum(axis=0)
        grads["log_decay"] += np.einsum("bhn,bh->hn", dexponent, delta) * a
        ddelta = np.einsum("bhn,hn->bh", dexponent, a) + dstored * u
        db, dc = np.einsum("bhn,bh->bn", dmemory, delta * u), np.einsum("bhn,bh->bn", memory, dy)
        du = dy * p["skip"] + dstored * delta
        du += back_delta(ddelta * sigmoid(raw_delta), grads) + back_select(np.hstack([db, dc]), grads)
        dx = back_x(back_silu(np.hstack([du, d["h"] * y])), grads)
        return dx, {"h": np.zeros_like(s["h"]), "c": (dmemory * decay).reshape(len(x), -1)}

    return {"h": y * gate, "c": memory.reshape(len(x), -1)}, back


def delta_net(p: Arrays, x: Array, s: Arrays) -> Stepped:
    (from_x, back_x), (raw_rate, back_rate) = linear(p, "from_x", x), linear(p, "rate", x)
    (B, heads), (parts, back_silu), rate = raw_rate.shape, silu(from_x), sigmoid(raw_rate)
    q, k, v, gate = (part.reshape(B, heads, -1) for part in np.split(parts, 4, axis=1))
    (q, back_q), (k, back_k) = unit_length(q), unit_length(k)
    old = s["c"].reshape(*k.shape, -1)
    error = v - np.einsum("bhk,bhkv->bhv", k, old)
    memory = old + np.einsum("bh,bhk,bhv->bhkv", rate, k, error)
    read, back_norm = rms_norm(np.einsum("bhk,bhkv->bhv", q, memory))
    h, back_projection = linear(p, "projection", (read * gate).reshape(B, -1))

    def back(d: Arrays, grads: Arrays) -> Any:
        dgated = back_projection(d["h"], grads).reshape(v.shape)
        dread = back_norm(dgated * gate)
        dmemory = d["c"].reshape(old.shape) + np.einsum("bhk,bhv->bhkv", q, dread)
        dq = np.einsum("bhkv,bhv->bhk", memory, dread)
        derror = np.einsum("bhkv,bh,bhk->bhv", dmemory, rate, k)
        dk = np.einsum("bhkv,bh,bhv->bhk", dmemory, rate, error) - np.einsum("bhkv,bhv->bhk", old, derror)
        drate = np.einsum("bhkv,bhk,bhv->bh", dmemory, k, error)
        dparts = np.stack([back_q(dq), back_k(dk), derror, dgated * read], axis=1).reshape(B, -1)
        dx = back_x(back_silu(dparts), grads) + back_rate(drate * rate * (1 - rate), grads)
        dold = dmemory - np.einsum("bhk,bhv->bhkv", k, derror)
        return dx, {"h": np.zeros_like(s["h"]), "c": dold.reshape(B, -1)}

    return {"h": h, "c": memory.reshape(B, -1)}, back


CELLS: dict[str, Cell] = {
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
STATE = "hcnm"  # the names of a state's arrays, in order


def forward(cell: Cell, p: Arrays, reverse: bool = False) -> tuple[Arrays, Any]:
    """`p` holds x, the first state (h0 and so on) and the weights. Returns `output` and the last state."""

    def step(p: Arrays, x: Array, state: Arrays) -> tuple[Arrays, Arrays, Back]:
        new, back = cell(p, x, state)
        return new, {"output": new["h"]}, back

    return unroll.forward(step, p, {name: p[f"{name}0"] for name in STATE if f"{name}0" in p}, reverse)


def backward(cache: Any, douts: Arrays) -> Arrays:
    def step(p: Arrays, back: Back, dstate: Arrays, dout: Arrays, grads: Arrays) -> tuple[Array, Arrays]:
        return back(dstate | {"h": dstate["h"] + dout["output"]}, grads)

    return unroll.backward(step, cache, douts)
