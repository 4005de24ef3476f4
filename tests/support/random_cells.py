"""A Hypothesis strategy for cells: a random list of operations, each on earlier values."""

import dataclasses
import math
import random

import torch
from hypothesis import strategies as st
from torch.nn import functional as F

WIDTHS = (1, 3, 5, 7, 17, 19, 33)
UNARY = [
    torch.tanh,
    torch.sigmoid,
    F.relu,
    F.gelu,
    F.silu,
    F.elu,
    F.softplus,
    F.leaky_relu,
    F.logsigmoid,
    F.softsign,
]
UNARY += [F.hardtanh, F.mish, F.selu, torch.sin, torch.abs, torch.erf, torch.neg]
UNARY += [
    lambda a: (-a * a).exp(),
    lambda a: (a * a + 0.5).log(),
    lambda a: (a * a + 0.5).rsqrt(),
    lambda a: 0.3 - 1.7 * a,
    lambda a: a.tanh() ** 2 / 3,
    lambda a: a.clamp(-0.4, 0.6),
    lambda a: a.softmax(dim=1),
    lambda a: a.log_softmax(dim=-1),
    lambda a: a - a.mean(dim=1, keepdim=True),
    lambda a: a.sum(dim=1, keepdim=True) / 4,
    lambda a: a.amax(dim=1, keepdim=True),
    lambda a: a * (a.pow(2).mean(dim=1, keepdim=True) + 0.1).rsqrt(),
    lambda a: a.cumsum(dim=1) / 4,
    lambda a: a.detach() * a.sigmoid(),
]
# Numbers far from 1, which each brings back.
EXTREME = [
    lambda a: (a * 1e30).tanh() + (a * 1e-30) * 1e30,
    lambda a: ((a.sigmoid() + 1) * 1e-38).log() / 800,
    lambda a: a * (a.detach().tanh() * 2 - 90).exp().log() / 90,  # its gradient would overflow
    lambda a: torch.cat([a, torch.full_like(a, -math.inf)], dim=1).softmax(dim=1)[:, : a.shape[1]],
    lambda a: torch.lerp(a - 1e9, a, torch.ones_like(a)),
    lambda a: (a.tanh() * 200).sigmoid() + F.softplus(a.tanh() * 200) / 200,
]
CONSTANT = [
    lambda a: a * torch.zeros_like(a).softmax(dim=1),
    lambda a: a + torch.ones_like(a).cumsum(dim=1).amax(dim=1, keepdim=True) / 30,
    lambda a: a * torch.linspace(-1, 1, a.shape[1], dtype=a.dtype, device=a.device),
    lambda a: torch.full_like(a, 0.3) * a.new_tensor(1.5) + a,
    lambda a: torch.zeros_like(a),
    lambda a: a.new_ones(len(a), 3).log_softmax(dim=1),
]
# Of two (B,1) tensors of int64, which may be beyond a float's range of whole numbers.
INTEGER = [
    lambda i, j: i + j,
    lambda i, j: i * 31 - j,
    lambda i, j: i // (j % 7 + 1) - i % -5,
    lambda i, j: torch.where(i > j, i - j, j ^ i),
    lambda i, j: (i >> 3) | (j & 255),
    lambda i, j: torch.maximum(i, -j).int().long(),
    lambda i, j: (i % 2 == 0).long() + j.to(torch.uint8),
    lambda i, j: torch.cat([i, j, i], dim=1).cumsum(dim=1).amin(dim=1, keepdim=True),
]
BINARY = [torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum]
BINARY += [
    lambda a, b: a / (b * b + 1),
    lambda a, b: torch.where(a > 0.1, a, b),
    lambda a, b: torch.lerp(a, b, a.sigmoid()),
    lambda a, b: torch.addcmul(a, a, b, value=0.5),
    lambda a, b: (a * b).mean(dim=1, keepdim=True),
]
KINDS = ["unary", "binary"] * 3 + [
    "linear",
    "functional",
    "matmul",
    "again",
    "scale",
    "cat",
    "slice",
    "chunk",
    "norm",
]
KINDS += ["additive", "dot", "dropout", "zoneout", "lstm", "gru"]
KINDS += ["extreme", "constant", "setting", "integer", "integer", "embedding", "gather", "scatter", "permute"]


@dataclasses.dataclass(frozen=True)
class Memory:
    first: torch.Tensor
    rest: list


# How a state is nested: from a list of its tensors, and back. Keys sort as they come.
NESTINGS = [
    (tuple, list),
    (lambda parts: (parts[0], [tuple(parts[1:]), None]), lambda state: [state[0], *state[1][0]]),
    (
        lambda parts: {"a": parts[0], "b": {"c": list(parts[1:])}},
        lambda state: [state["a"], *state["b"]["c"]],
    ),
    (lambda parts: Memory(parts[0], list(parts[1:])), lambda state: [state.first, *state.rest]),
]


class RandomCell(torch.nn.Module):
    """Its context is a vector (B,C), sources (B,S,E) and their mask. Its x is floats (B,I) and an int64
    (B,1), and its state ends with an int64 (B,1)."""

    def __init__(self, kinds, seed):
        super().__init__()
        self.recipe, rng = (kinds, seed), random.Random(seed)
        torch.manual_seed(seed)
        self.sizes = dict(zip("ICE", rng.choices(WIDTHS, k=3), strict=True))
        self.state_sizes = rng.choices(WIDTHS, k=rng.randint(1, 3))
        self.parts, self.vectors, self.steps = torch.nn.ModuleList(), torch.nn.ParameterList(), []
        self.masks = None  # of the draws, when the test's own loop replays them
        (self.nested, self.flattened), self.gain, self.turns, self.squash = rng.choice(NESTINGS), 0.7, 3, True
        widths = [self.sizes["C"], self.sizes["I"], *self.state_sizes]
        for kind in kinds:
            a = len(widths) - 1 if rng.random() < 0.6 else rng.randrange(len(widths))
            b = rng.randrange(len(widths))
            step, width = self.made(kind, widths[a], widths[b], rng)
            self.steps.append((step, a, b))
            widths.append(width)
        picks = [len(widths) - 1, *(rng.randrange(len(widths)) for _ in self.state_sizes[1:])]
        self.ends = [
            (pick, self.fitting(widths[pick], size))
            for pick, size in zip(picks, self.state_sizes, strict=True)
        ]

    def extra_repr(self):
        return f"kinds={self.recipe[0]}, seed={self.recipe[1]}"

    def part(self, module):
        self.parts.append(module)
        return len(self.parts) - 1

    def vector(self, *shape):
        self.vectors.append(torch.randn(shape) / math.sqrt(max(shape) if len(shape) > 1 else 1))
        return len(self.vectors) - 1

    def fitting(self, width, wanted):
        n = None if width == wanted else self.part(torch.nn.Linear(width, wanted))
        return lambda s, a: a if n is None else s.parts[n](a)

    def dropped(self, a, rate):
        return F.dropout(a, rate, self.training) if self.masks is None else a * next(self.masks) / (1 - rate)

    def made(self, kind, A, B, rng):
        """A function of (the cell, a, b, the sources, their mask, the integers), and its result's width."""
        N, E, Linear = rng.choice(WIDTHS), self.sizes["E"], torch.nn.Linear
        match kind:
            case "setting":
                return lambda s, a, *_: (a.tanh() if s.squash else a) * s.gain + s.turns / 10, A
            case "integer":
                f = rng.choice(INTEGER)

                def count(s, a, b, sources, mask, integers):
                    integers.append(f(integers[-1], integers[-2]))
                    return a + (integers[-1] % 5 - s.turns) / 4

                return count, A
            case "embedding":
                n = self.part(torch.nn.Embedding(B + 1, N, padding_idx=rng.choice([None, 0])))
                which = rng.choice([0, -1])
                return lambda s, a, *rest: s.parts[n](rest[-1][which][:, 0] % (B + 1)), N
            case "gather":
                return lambda s, a, *rest: a.gather(
                    1, (rest[-1][-1] + torch.arange(N, device=a.device) ** 2) % A
                ), N
            case "scatter":
                places = lambda a, integers: (integers[-1] + torch.arange(A, device=a.device) ** 2) % B  # noqa: E731
                return lambda s, a, b, *rest: b.scatter_add(1, places(a, rest[-1]), a / A), B
            case "permute":
                order = rng.sample(range(A), A)
                return lambda s, a, *_: a[:, order].flip(1), A
            case "unary" | "extreme" | "constant":
                f = rng.choice({"unary": UNARY, "extreme": EXTREME, "constant": CONSTANT}[kind])
                return lambda s, a, *_: f(a), f(torch.ones(1, A)).shape[1]
            case "binary":
                f, fit = rng.choice(BINARY), self.fitting(B, B if 1 in (A, B) else A)
                width = f(torch.ones(1, A), fit(self, torch.ones(1, B))).shape[1]
                return lambda s, a, b, *_: f(a, fit(s, b)), width
            case "linear":
                n = self.part(Linear(A + B, N, bias=rng.random() < 0.5))
                return lambda s, a, b, *_: s.parts[n](torch.cat([a, b], dim=1)), N
            case "functional":
                n, m = self.vector(N, A), self.vector(N)
                return lambda s, a, *_: F.linear(a, F.normalize(s.vectors[n] + 0.1, eps=0.5), s.vectors[m]), N
            case "matmul":
                n, m = self.vector(A, 3), self.vector(3, N)
                return lambda s, a, *_: a @ s.vectors[n] @ s.vectors[m], N
            case "again":
                n = self.vector(A, N)
                return lambda s, a, *_: ((a @ s.vectors[n]).tanh() @ s.vectors[n].T) @ s.vectors[n], N
            case "scale":
                n, m = self.vector(A), self.vector()
                return lambda s, a, *_: a * F.softplus(s.vectors[n]) + s.vectors[m], A
            case "cat":
                return lambda s, a, b, *_: torch.cat([b, a], dim=-1), A + B
            case "slice":
                start = rng.randrange(A)
                part = slice(start, rng.randint(start + 1, A), rng.choice([1, 1, 2]))
                return lambda s, a, *_: a[:, part], len(range(A)[part])
            case "chunk":
                n = self.part(Linear(A, 3 * N))
                return lambda s, a, *_: torch.lerp(*s.parts[n](a).tanh().chunk(3, dim=1)), N
            case "norm":
                n = self.part(torch.nn.LayerNorm(A, eps=0.01))
                return lambda s, a, *_: s.parts[n](a), A
            case "additive" | "dot":
                keys, query, v = self.part(Linear(E, N)), self.part(Linear(A, N)), self.vector(N)

                def attend(s, a, b, sources, mask, _):
                    k, q = s.parts[keys](sources), s.parts[query](a)
                    scores = (
                        (k @ q[:, :, None])[..., 0]
                        if kind == "dot"
                        else (k + q[:, None]).tanh() @ s.vectors[v]
                    )
                    return torch.einsum(
                        "bs,bse->be", scores.masked_fill(~mask, -math.inf).softmax(1), sources
                    )

                return attend, E
            case "dropout":
                return lambda s, a, *_: s.dropped(a, 0.3), A
            case "zoneout":
                fit = self.fitting(B, A)
                return lambda s, a, b, *_: a + 0.8 * s.dropped(fit(s, b) - a, 0.2), A
            case "lstm":
                n = self.part(torch.nn.LSTMCell(A, B))
                return lambda s, a, b, *_: torch.cat(s.parts[n](a, (b, b.tanh())), dim=1), 2 * B
        n = self.part(torch.nn.GRUCell(A, B))
        return lambda s, a, b, *_: s.parts[n](a, b), B

    def forward(self, x, state, vector, *memory):
        *floats, integer = self.flattened(state)
        values, integers = [vector, x[0], *floats], [x[1], integer]
        for step, a, b in self.steps:
            values.append(step(self, values[a], values[b], *memory, integers))
        first, *others = (fit(self, values[pick]) for pick, fit in self.ends)
        return self.nested([first.tanh(), *(other.clamp(-3, 3) for other in others), integers[-1]])


cells = st.builds(
    RandomCell, st.lists(st.sampled_from(KINDS), min_size=3, max_size=12), st.integers(0, 2**20)
)
