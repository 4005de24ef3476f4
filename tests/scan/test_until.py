"""Rows that stop by themselves, and long calls that Python can interrupt."""

from unittest import mock

import pytest
import torch
from torch.nn import Linear

from rnnlg_cuda import freeze, nn, ops
from rnnlg_cuda.scan.execution import chunks
from rnnlg_cuda.scan.kernel import Kernel
from tests.support.parity import assert_close
from tests.support.scan import Cell, flat, own_loop, with_gradients

T, B, H, PLACES = 400, 4, 5, 30


def walking(s, x, state):
    """A step beyond the last place would raise."""
    h, place = state
    h = (s.w(h) + s.table[place] + x).tanh()
    return h * 2, (h, place + 1)


def at_the_end(output, state):
    return state[1] == PLACES


@pytest.fixture(scope="module")
def layer():
    torch.manual_seed(0)
    return nn.Scan(Cell(walking, w=Linear(H, H), table=torch.nn.Parameter(torch.randn(PLACES, H))))


@pytest.fixture
def launches(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_FIRST_STEPS", 4)
    with mock.patch.object(Kernel, "__call__", autospec=True, side_effect=Kernel.__call__) as launch:
        yield lambda: [call.args[1] for call in launch.call_args_list]


def problem(steps=T):
    return torch.randn(steps, B, H, requires_grad=True), (torch.randn(B, H), torch.tensor([29, 7, 20, 12]))


@pytest.mark.parametrize("mode", ["fused", "eager"])
@pytest.mark.parametrize(
    ("steps", "limits", "expected"),
    [(T, None, [1, 23, 10, 18]), (T, [T, 5, 0, 11], [1, 5, 0, 11]), (9, None, [1, 9, 9, 9])],
)
def test_it_is_the_call_with_those_lengths(layer, mode, steps, limits, expected, launches):
    x, state = problem(steps)
    with ops.use_backend(mode):
        output, last, lengths = layer(x, state, lengths=limits, until=at_the_end)
    assert lengths.tolist() == expected
    results = own_loop(layer.cell, x[: max(expected)], state, lengths=expected, emit=None)
    found, wanted = (with_gradients(y, [x, *layer.parameters()]) for y in (flat((output, last)), results))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs)
    if mode == "fused":  # it stops within a chunk of the longest row, and skips the others' later chunks
        assert max(expected) <= sum(call.T for call in launches()) < max(expected) + 4
        assert launches()[-1].lengths[0] == 0


def test_the_loop_takes_no_step_in_vain():
    seen = []
    layer = nn.Scan(lambda x, h: seen.append(1) or h + 1, batch_first=True)
    with pytest.warns(RuntimeWarning, match="a list"):
        output, _, lengths = layer(None, torch.tensor([[0.0], [3.0]]), steps=T, until=lambda y, h: y > 4)
    assert (len(seen), lengths.tolist()) == (5, [5, 2])
    assert output[..., 0].tolist() == [[1, 2, 3, 4, 5], [4, 5, 0, 0, 0]]


def test_a_counter_is_left_as_the_loop_leaves_it():
    layer = nn.Scan(lambda x, state: (state[0] + 1, state[1] + 1))
    with pytest.warns(RuntimeWarning, match="a number in its state"):
        _, (_, count), _ = layer(None, (torch.zeros(B), 0), steps=T, until=lambda y, state: y > 2)
    assert count == 3


def test_draws_that_feed_back_follow_the_seed():
    def step(s, x, token):
        return torch.distributions.Categorical(logits=s.chances[token].log()).sample()

    layer = freeze(nn.Scan(Cell(step, chances=torch.tensor([[1, 0, 0], [0.1, 0, 0.9], [0.1, 0.9, 0]]))))
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        with ops.use_backend("fused"):
            runs.append(layer(None, torch.ones(2000).long(), steps=10**9, until=lambda token, _: token == 0))
    assert [torch.equal(runs[0][2], lengths) for *_, lengths in runs[1:]] == [True, False]
    tokens, _, lengths = runs[0]
    assert float(lengths.float().mean()) == pytest.approx(10, rel=0.07)
    assert ((tokens != 0).sum(0) == lengths - 1).all()
    assert not ((tokens[1:] == tokens[:-1]) & (tokens[1:] != 0)).any()


def test_within_torch_compile(layer):
    x, state = problem()
    compiled = torch.compile(lambda: layer(x * 1, state, until=at_the_end), backend="eager")
    with ops.use_backend("fused"):
        assert compiled()[2].tolist() == [1, 23, 10, 18]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"until": lambda y, state: True}, "a boolean for each row"),
        ({"until": lambda y, state: y > 0}, "a boolean for each row"),
        ({"until": at_the_end, "resets": torch.zeros(T, B, dtype=torch.bool)}, "cannot be combined"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Python loop")
def test_bad_arguments(layer, named, message):
    with pytest.raises(ValueError, match=message):
        layer(*problem(), **named)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_call_returns_to_python_on_the_way(reverse, launches, monkeypatch):
    layer, x, h = nn.Scan(torch.nn.GRUCell(H, H), reverse=reverse), torch.randn(40, B, H), torch.randn(B, H)
    settings = {"lengths": [40, 0, 13, 29], "resets": torch.rand(40, B) < 0.1}
    monkeypatch.setattr(chunks, "MOST_WORK", 2**17)
    with torch.no_grad(), ops.use_backend("fused"):
        for named in (settings, {}, {}, {}):
            found = layer(x, h, **named)
            for ours, theirs in zip(found, own_loop(layer.cell, x, h, reverse=reverse, **named), strict=True):
                assert_close(ours, theirs)
    assert 1 < max(call.T for call in launches()) < 40
    assert sum(call.T for call in launches()) == 4 * 40


@pytest.mark.parametrize("mode", ["fused", "eager"])
def test_nan_past_a_stop_spoils_no_gradient_and_each_row_may_have_its_own_threshold(mode):
    torch.manual_seed(0)
    layer, x, h = nn.Scan(torch.nn.GRUCell(3, 4)), torch.randn(9, 3, 3), torch.zeros(3, 4)
    thresholds = torch.tensor([-9.0, 0.1, 9.0])

    def gradients(**named):
        return torch.autograd.grad(layer(x, h, **named)[0].sum(), list(layer.parameters()))

    with ops.use_backend(mode):
        lengths = layer(x, h, until=lambda y, _: y[:, 0] > thresholds)[2]
        assert (lengths[0], lengths[2]) == (1, 9)
        x[torch.arange(9)[:, None] >= lengths] = torch.nan
        torch.testing.assert_close(
            gradients(until=lambda y, _: y[:, 0] > thresholds), gradients(lengths=lengths)
        )
