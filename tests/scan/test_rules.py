"""Each operation that has a rule, against torch's own: values, and gradients at the kinks too."""

import math
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch.nn import functional as F

from rnnlg_cuda import nn
from rnnlg_cuda.scan.graph import lower as rules
from tests.support.scan import Cell, check

WIDTH = 18


def grid(a):
    return a.view(-1, 3, 6)


def square(a):
    return grid(a) @ grid(a).mT / 6 + torch.eye(3, dtype=a.dtype, device=a.device)


def assigned(a, b):
    a = a.clone()
    a[:, 3:8], a[:, -1] = b[:, :5], 0.5
    a[:, :2].zero_()
    return a.mul_(b)


def put(a, b):
    a = a.clone()
    a[b > 0], a[:, 1::4] = 0.5, b[:, :5]
    a[torch.arange(len(a)), b.argmax(1)] = b[:, 0]
    a[:, torch.tensor([7, 2])] = b[:, :2]
    return a


def learnt(t, *shape):
    return torch.linspace(-1, 2, math.prod(shape), dtype=t.dtype, device=t.device).view(shape)


def order(t):
    return torch.arange(WIDTH, device=t.device) * 5 % 7 - 1


# Each takes two (B,18) tensors whose elements are multiples of a half, so they tie and hit the kinks.
OPERATIONS = [
    lambda a, b: a.neg() + a.exp() + a.expm1() + a.exp2() + b.detach() * a,
    lambda a, b: (a + 4).log() + (a + 4).log1p() + (a + 4).log2() + (b + 4).log10(),
    lambda a, b: (a + 4).sqrt() + (b + 4).rsqrt() + (a + 4).reciprocal(),
    lambda a, b: a.tanh() * b.sigmoid() + a.erf() + a.sin() * b.cos() + a.sinh() - b.cosh(),
    lambda a, b: a.floor() + b.ceil() * a + a.trunc() + 3 * a.round() + a.sign() + b.sgn(),
    lambda a, b: torch.add(a, b, alpha=3) * torch.sub(a, b, alpha=0.3) + (2 - a) / (b + 4),
    lambda a, b: a.div(b + 4, rounding_mode="floor") + a.div(2, rounding_mode="trunc") + a % 0.7,
    lambda a, b: a.addcmul(a, b, value=0.3) + a.addcdiv(b, a + 4, value=2) + a.lerp(b, 0.2) + a.lerp(b, a),
    lambda a, b: a**2 + b**3 + (a + 4) ** -1.5 + (a + 4) ** b + 2**a + (b + 4) ** 0.5,
    lambda a, b: a.abs() + torch.logaddexp(a, b) + F.softshrink(a) + F.threshold(b, 0.5, -2.0),
    lambda a, b: a * (a < b) + b * (a <= 0) + 2 * (a > b) + 3 * (a >= 0.5) + 5 * (a == b) + 7 * (a != 0),
    lambda a, b: a * ((a > 0) & ~(b > 0)) + b * ((a > 0) | (b > 0)) + ((a > 0) ^ (b > 0)) + a.isnan(),
    lambda a, b: a * a.logical_and(b) + b * a.logical_or(b) + a.logical_xor(b) + 2 * a.logical_not(),
    lambda a, b: torch.where(a > b, a, 0.3) + a.masked_fill(b > 0, -2) + a.long() + a.bool(),
    lambda a, b: a.clamp(-0.5, 1) + a.clamp_min(0) + b.clamp_max(0.5) + a.clamp(min=b) + b.clamp_max(a),
    lambda a, b: torch.maximum(a, b) + 3 * torch.minimum(a, b) + torch.max(a, -b),
    lambda a, b: F.relu(a) + F.leaky_relu(b, 0.2) + F.prelu(a, learnt(a, WIDTH)) + F.relu6(4 * a),
    lambda a, b: F.hardtanh(a) + F.hardsigmoid(3 * b) + F.hardswish(1.1 * a),
    lambda a, b: F.elu(a, 0.7) + F.celu(b, 0.6) + F.selu(b) + F.gelu(a) + F.gelu(b, approximate="tanh"),
    lambda a, b: F.silu(a) + F.mish(b) + F.softplus(a, beta=2, threshold=1.5) + F.logsigmoid(b),
    lambda a, b: F.glu(a) + F.glu(grid(b), dim=2).flatten(1),
    lambda a, b: grid(a).sum(1) + grid(b).mean(dim=1) + grid(a).sum((1, 2))[:, None],
    lambda a, b: grid(a).amax(2) + grid(b).amin(2) + grid(a).amax((1, 2))[:, None],
    lambda a, b: grid(a).max(1).values + grid(b).min(1).values + grid(a).argmax(1) + grid(b).min(1).indices,
    lambda a, b: grid(a).sum(1) * (grid(a) > 0).any(1) + (grid(b) > -1).all(1),
    lambda a, b: grid(a).var(2) + grid(b).std(2, correction=0) + torch.mul(*torch.var_mean(grid(a), 2)),
    lambda a, b: torch.mul(*torch.std_mean(grid(a), 2)) + sum(grid(b).norm(p, dim=2) for p in (1, 2, 3)),
    lambda a, b: grid(a).logsumexp(1) + grid(b).norm(math.inf, dim=1),
    lambda a, b: a.softmax(1) + grid(b).log_softmax(1).flatten(1) + b.cumsum(1),
    lambda a, b: torch.ops.aten._safe_softmax(a, 1),
    lambda a, b: F.layer_norm(grid(a), (3, 6), learnt(a, 3, 6)) + F.group_norm(grid(b), 3, learnt(a, 3)),
    lambda a, b: F.batch_norm(a, learnt(a, WIDTH), learnt(a, WIDTH) + 2, learnt(a, WIDTH)),
    lambda a, b: F.rms_norm(a, (WIDTH,), eps=0.1) + F.normalize(b) + F.cosine_similarity(a, b)[:, None],
    lambda a, b: F.conv1d(grid(a), learnt(a, 2, 3, 3), learnt(a, 2), padding=2, dilation=2),
    lambda a, b: F.scaled_dot_product_attention(grid(a)[:, None], grid(b)[:, None], grid(a)[:, None]),
    lambda a, b: F.scaled_dot_product_attention(grid(a), grid(b), grid(b), grid(b)[..., :3] > 0),
    lambda a, b: grid(a) @ grid(b).mT + (grid(a) @ learnt(a, 6))[:, None],
    lambda a, b: torch.baddbmm(grid(a), learnt(a, 3, 3).expand(len(a), 3, 3), grid(b), beta=2, alpha=0.5),
    lambda a, b: torch.cat([a[:, 1:14:3], b[:, -4:], a[:, 5, None], *b.split([1, 17], 1)[::-1]], 1),
    lambda a, b: torch.stack(grid(a).unbind(1)[::-1], 2) + torch.stack(b.unsafe_chunk(3, 1), -1),
    lambda a, b: grid(a).permute(0, 2, 1) + grid(b).transpose(1, 2) + a.t().t().reshape(-1, 6, 3),
    lambda a, b: F.pad(a, (2, -1), value=0.3)[:, 1:] + b.roll(5, 1) + a[:, :6].repeat(1, 3) + b.flip(1),
    lambda a, b: a[:, order(a)] + b.index_select(1, order(a) + 1) + a.gather(1, b.abs().long()),
    lambda a, b: torch.zeros_like(a) + torch.ones_like(a) * b + torch.full_like(a, 0.3) + a.clone().fill_(2),
    lambda a, b: a.new_zeros(a.shape) + a.new_ones(WIDTH) * b + a.new_full(a.shape, 0.3) + a[...],
    lambda a, b: a.unfold(1, 4, 3) + grid(b).unfold(1, 2, 1).flatten(1)[:, :20].view(-1, 5, 4),
    lambda a, b: (a / 3).tan() + (a / 3).asin() * (b / 3).acos() + a.atan() + a.atan2(b + 0.2) + a.erfc(),
    lambda a, b: a.asinh() + (b + 4).acosh() + (a / 3).atanh() + (b / 5 + 0.5).logit() + a.xlogy(b + 3),
    lambda a, b: (
        a.fmod(0.7) + (a / 3).frac() + (b / 7).round(decimals=1) + a.detach() // 0.75 + F.hardshrink(b)
    ),
    lambda a, b: a.nan_to_num() + a.isinf() + a.detach().heaviside(b.detach()) + b.argmin(1, True),
    lambda a, b: (a.long() << 2) + (b.long() >> 1) + a,
    lambda a, b: grid(a).tril(1) + grid(b).triu() + grid(a).diagonal(1, 1, 2).diag_embed().repeat(1, 1, 2),
    lambda a, b: (
        a.scatter(1, order(a)[None, :7].expand(len(a), 7) + 1, b[:, :7]) + b.scatter_add(1, a.abs().long(), a)
    ),
    lambda a, b: a.index_add(1, order(a) + 1, b, alpha=2) + b.index_fill(1, order(a), 0.3),
    lambda a, b: F.embedding(a.abs().long(), learnt(a, 3, 2)).sum(2) + grid(b)[:, order(b) % 3, order(b) % 6],
    lambda a, b: torch.addmv(a[:, 0], b, learnt(a, WIDTH))[:, None],
    lambda a, b: torch.add(*a.sort(dim=1, descending=True, stable=True)) + F.one_hot(b.argmax(1), WIDTH),
    lambda a, b: (
        torch.add(*(a + learnt(a, WIDTH) / 9).topk(3))
        + (b + learnt(b, WIDTH) / 9).topk(9, 1, False)[0][:, 6:]
    ),
    lambda a, b: a + F.one_hot(b.argmax(1), WIDTH).float().multinomial(1),
    lambda a, b: F.conv1d(
        grid(a), learnt(a, 6, 1, 2), learnt(a, 6), stride=2, padding=1, dilation=2, groups=3
    ),
    lambda a, b: F.conv2d(a.view(-1, 2, 3, 3), learnt(a, 3, 2, 2, 3), None, (2, 1), (1, 2), (1, 2)),
    lambda a, b: torch.linalg.inv(square(a).flip(1)) + torch.linalg.solve(square(b), grid(a)[..., :3]),
    lambda a, b: torch.linalg.cholesky(square(a)) + torch.linalg.solve(square(a), b[:, :3])[..., None],
    lambda a, b: torch.cholesky_solve(grid(b), square(a)) + grid(a).cholesky_solve(square(b), upper=True),
    lambda a, b: (
        torch.linalg.solve_triangular(square(a), grid(b), upper=True)
        + torch.linalg.solve_triangular(square(b), grid(a).mT, upper=False, left=False, unitriangular=True).mT
    ),
    lambda a, b: grid(a).prod(2) + grid(b).prod(1, keepdim=True)[:, 0, :3] + (b > -2).prod(1)[:, None],
    lambda a, b: (
        torch.distributions.Bernoulli(logits=a).log_prob((b > 0).to(a.dtype))
        + F.binary_cross_entropy_with_logits(
            a, b.sigmoid(), learnt(a, WIDTH), reduction="none", pos_weight=learnt(a, WIDTH) + 2
        )
    ),
    lambda a, b: a.hypot(b + 0.2) + torch.complex(a, b).conj().imag,
    assigned,
    put,
]
GROUPS = [OPERATIONS[start : start + 12] for start in range(0, len(OPERATIONS), 12)]
ON_THE_GRID = torch.tensor([-2, -1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2])


def cell_and_arguments(operations):
    """The operands are a part of the state that passes through, so that nothing is hoisted."""

    def step(_, x, state):
        a, b, *_ = state
        return a, b, *(operation(a, b).flatten(1) for operation in operations)

    a, b = ON_THE_GRID[torch.randint(len(ON_THE_GRID), (2, 5, WIDTH))]
    return Cell(step), torch.zeros(1, 5, 1), step(None, None, (a, b))


USED = {}  # the rules that each group has met, so that none is traced only to find that out again


@contextmanager
def noting_rules(group):
    used = set()

    class Noting(dict):
        def __getitem__(self, name):
            used.add(super().__getitem__(name))
            return super().__getitem__(name)

    with mock.patch.object(rules, "RULES", Noting(rules.RULES)):
        yield
    USED[group] = used


@pytest.mark.parametrize("group", range(len(GROUPS)))
def test_an_operation_matches_torch(group, emitter):
    with noting_rules(group):
        check(*cell_and_arguments(GROUPS[group]), device=emitter.device)


def test_every_rule_is_tried():
    for group in set(range(len(GROUPS))) - set(USED):
        cell, *arguments = cell_and_arguments(GROUPS[group])
        with noting_rules(group):
            assert "Source" in nn.Scan(cell).explain(*arguments)
    used = set().union(*USED.values())
    # These take no tensor with rows, so only a number in the state brings them into a graph.
    assert [name for name, rule in rules.RULES.items() if rule not in used] == ["scalar_tensor", "dot"]
