"""The density of the pen's next point: M bivariate Gaussians (Graves 2013, equations 17 to 26).

Each component has its own chance of lifting the pen, so that a long move and a lift can go together.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

PARTS = 7
NARROWEST = 0.02  # a tablet's grid repeats some moves exactly, and a component would collapse on them
MOST_CORRELATION = 0.99


class Mixture(NamedTuple):
    """Each (…,M)."""

    log_weights: Tensor
    mean_x: Tensor
    mean_y: Tensor
    spread_x: Tensor
    spread_y: Tensor
    correlation: Tensor
    lift: Tensor  # a logit


def mixture_of(outputs: Tensor, bias: float | Tensor = 0.0) -> Mixture:
    """`bias` sharpens the choice of a move (equations 61 and 62)."""
    weights, mean_x, mean_y, spread_x, spread_y, correlation, lift = outputs.chunk(PARTS, dim=-1)
    spread_x, spread_y = ((s.exp() + NARROWEST) * math.e**-bias for s in (spread_x, spread_y))
    return Mixture(
        (weights * (1 + bias)).log_softmax(dim=-1),
        mean_x,
        mean_y,
        spread_x,
        spread_y,
        MOST_CORRELATION * correlation.tanh(),
        lift,
    )


def log_density(m: Mixture, points: Tensor) -> Tensor:
    dx, dy, lifted = points.split(1, dim=-1)
    u, v, rest = (dx - m.mean_x) / m.spread_x, (dy - m.mean_y) / m.spread_y, 1 - m.correlation**2
    exponent = (u * u + v * v - 2 * m.correlation * u * v) / (-2 * rest)
    area = 2 * math.pi * m.spread_x * m.spread_y * rest.sqrt()
    return (m.log_weights + exponent - area.log() + logsigmoid(m.lift * (2 * lifted - 1))).logsumexp(dim=-1)


def draw(mixtures: list[Mixture], noise: Tensor) -> Tensor:
    """A point (B,3) from the mean of the mixtures. `noise` (B,4) is two uniform numbers, then two normal."""
    parts = [torch.cat(part, dim=1) for part in zip(*mixtures, strict=True)]
    bounds = parts[0].softmax(dim=1).cumsum(dim=1)
    chosen = (bounds[:, :-1] < noise[:, :1]).sum(dim=1, keepdim=True)
    m, (_, chance, u, v) = Mixture(*(part.gather(1, chosen) for part in parts)), noise.split(1, dim=1)
    v = m.correlation * u + (1 - m.correlation**2).sqrt() * v
    lifted = (chance < m.lift.sigmoid()).to(u)
    return torch.cat([m.mean_x + m.spread_x * u, m.mean_y + m.spread_y * v, lifted], dim=1)
