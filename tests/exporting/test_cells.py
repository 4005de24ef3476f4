"""Exported cells against their own loops."""

import math
import os
import re

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from torch import nn
from torch.nn import functional as F

import rnnlg_cuda
from rnnlg_cuda import cells
from rnnlg_cuda.exporting.model import Status
from tests.support import random_cells
from tests.support.exports import Built, assert_follows, assert_near, check, exported, looped
from tests.support.scan import randomised, sources

T = 6
SWEEP = pytest.mark.skipif("RNNLG_EXAMPLES" not in os.environ, reason="set RNNLG_EXAMPLES for a wider sweep")


def test_stacked_layers_keep_their_own_layout(tmp_path):
    lstm, x = nn.LSTM(3, 21, 2, proj_size=9), torch.randn(T, 1, 3)
    state = torch.randn(2, 1, 9), torch.randn(2, 1, 21)
    built = Built(exported(tmp_path, lstm, x, state))
    (_, (found,)), (expected, last) = built.steps(x), lstm(x, state)
    for ours, theirs in zip((found, built.state["s0"], built.state["s1"]), (expected, *last), strict=True):
        assert_near(ours, theirs)
    assert built.state["steps"] == T
    assert "float s1[42]; /* (2, 1, 21) */" in built.header


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.same = nn.Conv1d(1, 18, 20, stride=4), nn.Conv1d(18, 9, 3, padding=1)
        self.apart, self.gru = nn.Conv1d(9, 9, 3, 2, 1, groups=9), nn.GRUCell(36, 50)

    def forward(self, x, state):
        h, past = state
        window = torch.cat([past, x], 1)
        h = self.gru(self.apart(self.same(self.wide(window[:, None]).relu()).tanh()).flatten(1), h)
        return h, window[:, -12:]


def test_convolutions_ahead_of_a_cell_in_float32_and_int8(tmp_path):
    cell, x, state = Listener(), torch.randn(T, 1, 32), (torch.zeros(1, 50), torch.randn(1, 12))
    check(tmp_path, cell, x, state)
    narrow = exported(tmp_path, cell, x, state, name="narrow", weights="int8")
    assert 1e-4 < narrow.difference < 0.02
    assert "static const uint32_t" in narrow.source.read_text()
    for weight in (cell.wide.weight, cell.same.weight, cell.gru.weight_ih, cell.gru.weight_hh):
        rows = weight.data.flatten(1)
        scale = rows.abs().amax(1, keepdim=True) / 127
        rows.copy_((rows / scale).round() * scale)
    assert_follows(Built(narrow), cell, x, state)


class Attending(nn.Module):
    """Its state and its output have the sources' length."""

    def __init__(self):
        super().__init__()
        self.keys, self.query, self.place = nn.Linear(5, 12), nn.Linear(8, 12), nn.Conv1d(2, 12, 3, padding=1)

    def forward(self, x, state, memory, length):
        h, weights = state
        S = memory.shape[1]
        scores = (
            self.keys(memory) + self.query(torch.cat([x, h], 1))[:, None] + self.place(weights).mT
        ).tanh()
        new = (scores.sum(2) / math.sqrt(S)).masked_fill(torch.arange(S) >= length, -math.inf).softmax(1)
        return new, ((new[:, None] @ memory)[:, 0], torch.stack([new, weights[:, 1] + new], 1))


def test_a_context_of_any_length_up_to_the_example(tmp_path):
    cell, x, most = Attending(), torch.randn(T, 1, 3), 19
    state = torch.zeros(1, 5), torch.rand(1, 2, most)
    built = Built(exported(tmp_path, cell, x, state, torch.zeros(1, most, 5), torch.tensor([most])))
    assert built.steps(x)[0] == Status.NO_CONTEXT
    for S in (most, 1, 7):
        context = torch.randn(1, S, 5), torch.tensor([max(S - 1, 1)])
        built.call("reset")
        assert [built.context(context, n) for n in (S, 0, most + 1)] == [Status.OK, *[Status.BAD_LENGTH] * 2]
        (expected,), (h, weights) = looped(cell, x, (state[0], state[1][..., :S]), context)
        assert_near(built.steps(x)[1][0], F.pad(expected, (0, most - S)))
        assert_near(built.state["s0"], h)
        assert_near(built.state["s1"], F.pad(weights, (0, most - S)))


def test_a_sampler_draws_from_its_distribution_and_repeats_for_a_seed(tmp_path):
    odds = torch.tensor([[0.1, 0.6, 0.3], [0.5, 0.0, 0.5], [0.2, 0.2, 0.6]])

    def sampler(_, token):
        token = torch.multinomial(odds[token], 1)[:, 0]
        return (token, torch.randn(1, 2), F.dropout(F.dropout(torch.ones(1, 2)), 0.2)), token

    with pytest.warns(UserWarning, match="has dropout"):
        built = Built(rnnlg_cuda.export(sampler, (None, torch.tensor([0])), tmp_path / "sampler"))

    def drawn(seed):
        built.call("reset")
        built.call("seed", seed)
        return built.steps(None, 30_000)[1]

    tokens, noise, kept = drawn(7)
    counts = np.bincount(3 * tokens[:-1, 0] + tokens[1:, 0]).reshape(3, 3)
    np.testing.assert_allclose(counts / counts.sum(1, keepdims=True), odds, atol=0.02)
    assert counts[1, 1] == 0
    moments = [noise.mean(), noise.std(), (noise**4).mean() / 3, noise.prod(1).mean(), (kept == 0).mean()]
    assert moments == pytest.approx([0, 1, 1, 0, 0.6], abs=0.04)
    assert (drawn(7)[0] == tokens).all()
    assert (drawn(8)[0] != tokens).mean() > 0.4


def test_branches_numbers_and_types(tmp_path):
    def cell(x, state):
        values, flag, small = x
        h, t, rate, turn = state["h"], state["t"], state["rate"], state["turn"]
        if flag.any():
            h = h.flip(1) + values
        elif h.sum() > 0:
            h = h * rate - math.sin(t / 3)
        new = {
            "h": h + t % 3 + rate % 0.25,
            "t": t + 2,
            "rate": (rate + 0.3) % 1.0,
            "turn": turn * torch.polar(h[:, :1].abs(), h[:, 1:2]),
        }
        return (h > 1, small * 100), new

    x = (
        torch.randn(12, 1, 5) * 4,
        torch.rand(12, 1, 1) < 0.4,
        torch.randint(-9, 9, (12, 1, 2), dtype=torch.int8),
    )
    state = {"h": -torch.ones(1, 5), "t": 1, "rate": 0.51, "turn": torch.full((1, 1), 1j)}
    built = check(tmp_path, cell, x, state, tolerance=1e-4)
    assert "const float *x0, const bool *x1, const int8_t *x2, bool *y0, int8_t *y1)" in built.header
    assert (built.state["s1"], built.state["s2"]) == (25, pytest.approx(0.11, rel=1e-12))


def test_fields_keep_the_order_of_the_first_states_keys(tmp_path):
    def cell(x, state):
        return x + state["q"], {"q": state["p"] + x / state["n"], "p": state["q"] * 0.3, "n": state["n"] + 1}

    check(tmp_path, cell, torch.randn(T, 1, 3), {"n": 1, "p": torch.zeros(1, 3), "q": torch.ones(1, 3)})


def test_a_step_that_fails_says_why_and_changes_nothing(tmp_path):
    table, layer = nn.Embedding(4, 9), nn.Linear(9, 9)

    def cell(x, h):
        assert (x[:, 2] >= 0).all(), "a secret message"
        return h + layer(table(x[:, 0])) + 7 // x[:, 1:2]

    good = torch.tensor([[[3, 2, 0]]])
    built = check(tmp_path, cell, good, torch.zeros(1, 9))
    for bad, cause in [
        ([4, 1, 0], Status.BAD_INDEX),
        ([-(2**40), 1, 0], Status.BAD_INDEX),
        ([0, 0, 0], Status.DIVISION_BY_ZERO),
        ([0, 1, -1], Status.FAILED_CHECK),
    ]:
        built.call("reset")
        status, (y,) = built.steps(torch.cat([good, torch.tensor([[bad]]), good]))
        assert (status, built.state["steps"], y[1:].any()) == (cause, 1, False)
        assert (built.state["s0"] == y[0]).all()
    assert not re.search("secret|test_cells", (tmp_path / "cell.c").read_text() + built.header)


FUNCTIONS = "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sqrt", "rsqrt", "erf", "floor", "sin"


def test_functions_hold_over_all_of_float32_at_every_width(tmp_path):
    def cell(x, h):
        rounded = x.half().float(), x.bfloat16().float()
        return (*(getattr(x, name)() for name in FUNCTIONS), F.softplus(x), *rounded), h + 0

    sizes = torch.cat(
        [torch.logspace(-44, 38, 300), torch.linspace(0, 110, 300), torch.tensor([math.inf, math.nan])]
    )
    x = torch.cat([sizes, -sizes]).view(-1, 1, 7)
    made = exported(tmp_path, cell, x, torch.zeros(1, 1))
    expected, _ = cell(x.double(), 0)
    for flags in (
        ["-DRNNLG_LANES=1"],
        ["-O1", "-march=native"],
        ["-DRNNLG_LANES=16", "-Wno-psabi"],
    ):
        for found, exact in zip(Built(made, flags=flags).steps(x)[1], expected, strict=True):
            np.testing.assert_allclose(found, exact[:, 0].float(), rtol=1e-6, atol=1e-38)


def check_gallery(folder, name, **settings):
    cell, x = randomised(getattr(cells, name)(5, 19), 0.1).eval(), torch.randn(T, 1, 5)
    context = sources(1, 11, 19) if name == "AttentionLSTM" else ()
    check(folder, cell, x, cell.initial_state(x[0]), *context, lengths=[11], tolerance=1e-4, **settings)


@SWEEP
@pytest.mark.parametrize("name", cells.__all__)
def test_the_gallery(tmp_path, name):
    check_gallery(tmp_path, name)


def check_random(folder, cell, **settings):
    S, integers = int(torch.randint(2, 20, ())), torch.randint(-(2**40), 2**40, (T + 1, 1, 1))
    x = torch.randn(T, 1, cell.sizes["I"]), integers[1:]
    state = cell.nested([*(torch.randn(1, size) for size in cell.state_sizes), integers[0]])
    vector, memory = torch.randn(1, cell.sizes["C"]), sources(1, S, cell.sizes["E"])
    built = Built(exported(folder, cell.eval(), x, state, vector, *memory), **settings)
    n = int(torch.randint(1, S + 1, ()))
    context = vector, *sources(1, n, cell.sizes["E"])
    assert built.context(context, n) == Status.OK
    assert_follows(built, cell, x, state, *context, tolerance=5e-4)


@SWEEP
def test_random_cells(tmp_path):
    """RNNLG_EXAMPLES=400 tries that many."""

    @settings(max_examples=int(os.environ["RNNLG_EXAMPLES"]), phases=[Phase.generate])
    @given(random_cells.cells)
    def holds(cell):
        check_random(tmp_path, cell)

    holds()
