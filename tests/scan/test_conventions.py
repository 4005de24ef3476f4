"""The forms in which people write a step, in the kernel and in the loop alike."""

import dataclasses
from collections import OrderedDict, namedtuple
from copy import deepcopy

import pytest
import torch
from torch.nn import Linear

from rnnlg_cuda import freeze, nn, ops
from tests.support.parity import assert_close
from tests.support.scan import Cell, check, flat, own_loop, with_gradients

T, B, H = 4, 3, 5
LENGTHS, RESETS = torch.tensor([4, 0, 2]), torch.eye(T, B, dtype=torch.bool)
Pair = namedtuple("Pair", "a b")


@pytest.fixture(params=["fused", "eager"], autouse=True)
def mode(request):
    with ops.use_backend(request.param):
        yield request.param


@dataclasses.dataclass(slots=True)
class Memory:
    h: torch.Tensor
    more: dict


def nested(s, x, state, context):
    state.more["c"] = state.more["c"] * context["decay"] + x["b"][0]  # as people change a dict
    h = (s.w(state.h) + x["a"] * context["gate"].a).tanh()
    output = {"h": h, "pair": Pair(h.sum(1), None), "memory": Memory(h > 0, OrderedDict(c=state.more["c"]))}
    return output, Memory(h + state.more["d"], {"d": h, "c": state.more["c"]})


def test_any_nesting_and_an_output_of_its_own():
    x = {"a": torch.randn(T, B, H), "b": [torch.randn(T, B, 1)]}
    state = Memory(torch.randn(B, H), {"c": torch.randn(B, 2), "d": torch.randn(B, H)})
    context = {"decay": 0.9, "gate": Pair(torch.randn(B, H), "unused")}
    layer = nn.Scan(Cell(nested, w=Linear(H, H)), reverse=True)
    check(layer, x, state, context, lengths=LENGTHS, resets=RESETS, pair=True)
    output, last = freeze(layer)(x, state, context)
    assert (output["pair"].b, type(output["memory"].more), list(last.more)) == (None, OrderedDict, ["d", "c"])


def test_the_remainder_of_a_float_in_the_state_keeps_its_fraction():
    layer = nn.Scan(lambda x, s: (x + s[1] % 1.0, (s[0] + x, s[1] + 0.375)))
    output, _ = layer(torch.zeros(4, 2, 1), (torch.zeros(2, 1), 0.125))
    assert output[:, 0, 0].tolist() == [0.125, 0.5, 0.875, 0.25]


def test_numbers_in_the_state_advance():
    def step(s, x, state):
        h, count, scale, name = state
        return (h + x / (count + 1) + (s.w.bias * scale).sin()).tanh(), count + 1, scale * 0.9, name

    layer = nn.Scan(Cell(step, w=Linear(H, H)))
    for layer.reverse, lengths, first in [(False, None, 0), (True, None, 7), (True, LENGTHS, 3)]:
        arguments = torch.randn(T, B, H), (torch.randn(B, H), first, 2.0, "same")
        check(layer, *arguments, lengths=lengths)
        assert layer(*arguments)[1][1:] == (first + T, pytest.approx(2 * 0.9**T), "same")


@pytest.mark.filterwarnings("ignore:.*another order")
def test_a_dicts_keys_come_in_the_order_that_the_cell_left(mode):
    layer = nn.Scan(lambda x, state: (x, {"b": torch.sub(*state.values()), "a": x}))
    with ops.use_backend("auto" if mode == "fused" else mode):
        check(layer, torch.randn(T, B, H), {"a": torch.randn(B, H), "b": torch.randn(B, H)}, pair=True)


def test_only_what_has_a_gradient_wants_one():
    def step(s, x, state):
        h = s.w(state[0] + x)
        return (h > 0).float(), (h, state[1] * 0.9 + h.detach(), state[0])

    results = nn.Scan(Cell(step, w=Linear(H, H)))(torch.randn(T, B, H), tuple(torch.randn(3, B, H)))
    assert [y.requires_grad for y in flat(results)] == [False, True, False, True]


def test_a_change_through_data_keeps_the_gradient():
    def step(x, h):
        scores = h * x.data + 1
        scores.data.masked_fill_(x < -1, -9)
        return scores.softmax(1) + scores / 9

    check(nn.Scan(step), torch.randn(T, B, H), torch.randn(B, H))


def test_a_function_with_no_input():
    check(
        nn.Scan(lambda x, h, gain: (h.sum(1), (h * gain).sin())),
        None,
        torch.randn(B, H),
        1.5,
        steps=T,
        pair=True,
    )
    with pytest.raises(ValueError, match="steps must be at least 1"):
        nn.Scan(lambda x, h: h)(None, torch.randn(B, H))


class Neuron(torch.nn.Module):
    """Keeps its state in attributes, as the spiking libraries' modules do."""

    def __init__(self):
        super().__init__()
        self.w, self.v, self.memories = torch.nn.utils.parametrizations.weight_norm(Linear(H, H)), 0.0, {}

    def forward(self, x):
        self.v = self.v * 0.9 + self.w(x)
        self.memories["rate"], self.ran = self.v.sigmoid(), True
        return self.memories["rate"]


def stateless(s, x, v):
    s.neuron.v = v
    return s.neuron(x), s.neuron.v


@pytest.mark.parametrize(
    ("steps", "reverse", "lengths"), [(T, False, None), (T, True, LENGTHS), (T, True, None), (1, False, None)]
)
def test_attributes_hold_what_the_loop_would_leave(steps, reverse, lengths):
    layer = nn.Scan(Cell(stateless, neuron=Neuron()), reverse=reverse)
    twin, x, v = deepcopy(layer.cell), torch.randn(steps, B, H), torch.randn(B, H)
    settings = {"lengths": lengths, "resets": RESETS[:steps]}
    found = with_gradients(flat(layer(x, v, **settings)), list(layer.parameters()))
    expected = own_loop(twin, x, v, **settings, reverse=reverse, emit=None)
    for ours, theirs in zip(found, with_gradients(expected, list(twin.parameters())), strict=True):
        assert_close(ours, theirs)
    neuron, ran = layer.cell.neuron, [0, 2]
    assert_close(neuron.v[ran], expected[1][ran])
    assert_close(neuron.memories["rate"][ran], expected[1][ran].sigmoid())


@pytest.mark.filterwarnings("ignore:.*a number in its state")
def test_attributes_and_a_counter_with_lengths(mode):
    def step(s, x, state):
        s.ran = True
        return state[0] + x * state[1], state[1] + 1

    with ops.use_backend("auto" if mode == "fused" else mode):
        check(Cell(step), torch.randn(T, B, H), (torch.randn(B, H), 1), lengths=LENGTHS)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v, slope):
        ctx.save_for_backward(v)
        ctx.slope = slope
        return (v > 0).to(v)

    @staticmethod
    def backward(ctx, grad):
        return grad / (1 + ctx.slope * ctx.saved_tensors[0].abs()) ** 2, None


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, h, gain: h * gain)
    backward = staticmethod(lambda ctx, grad: (grad.clamp(-0.3, 0.3), grad.sin()))


def test_a_function_with_its_own_backward():
    def step(s, x, v):
        weight = Spike.apply(s.w.weight, 2.0) - 0.5  # once a call
        v = Clipped.apply(v, s.w.bias) + Spike.apply(x, 3.0) @ weight + Spike.apply(v - 0.1, s.slope) @ weight
        return v.tanh()

    layer = nn.Scan(Cell(step, w=Linear(H, H), slope=5.0))
    check(layer, torch.randn(T, B, H), torch.randn(B, H), lengths=LENGTHS)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, nn.LSTM])
def test_one_step_of_a_stack(kind):
    def step(s, x, state):
        stacked = tuple(part.transpose(0, 1).contiguous() for part in state)
        y, new = s.stack(x[None], stacked if len(state) == 2 else stacked[0])
        return y[0], [part.transpose(0, 1) for part in (new if len(state) == 2 else [new])]

    state = list(torch.randn(1 if kind is torch.nn.GRU else 2, B, 2, H))
    check(Cell(step, stack=kind(H, H, num_layers=2)), torch.randn(T, B, H), state, pair=True)


def test_padding_reaches_no_gradient():
    def step(s, x, h, sources, mask):
        weights = (sources @ h[..., None]).squeeze(2).masked_fill(~mask, -torch.inf).softmax(1)
        return h / h.norm(dim=1, keepdim=True) + s.w((x - s.shift) / x.std(1, keepdim=True)) * s.v(weights)

    cell = Cell(step, w=Linear(H, H), v=Linear(2, H), shift=torch.nn.Parameter(torch.randn(H)))
    x = torch.randn(T, B, H).masked_fill((torch.arange(T)[:, None] >= LENGTHS)[..., None], torch.nan)
    h, sources, mask = torch.randn(B, H), torch.randn(B, 2, H), torch.ones(B, 2, dtype=torch.bool)
    h[1], sources[1], mask[1] = 0, torch.nan, False
    check(nn.Scan(cell, reverse=True), x, h, sources, mask, lengths=LENGTHS)
    check(cell, x, h, sources, mask, lengths=LENGTHS * 0)


@pytest.mark.parametrize("feeds_back", [False, True])
def test_an_unused_result_adds_nothing_though_it_is_infinite(feeds_back):
    def step(s, x, state):
        h = state[0] + x + (state[1] * 0.1 if feeds_back else 0)
        return h, h.log() * s.gain, s.w(1 / x)

    cell = Cell(step, w=Linear(1, 1), gain=torch.nn.Parameter(torch.ones(1)))
    x, zeros = (
        torch.tensor([[[1.0]], [[-1.0]], [[0.0]]])[: 2 if feeds_back else 3].requires_grad_(),
        torch.zeros(1, 1),
    )
    learnt = [x, *cell.parameters()]
    found, expected = (
        torch.autograd.grad(y.sum(), learnt, allow_unused=True)
        for y in (nn.Scan(cell)(x, (zeros,) * 3)[0], own_loop(cell, x, (zeros,) * 3)[0])
    )
    assert [d is None for d in found] == [d is None for d in expected] == [False, not feeds_back, True, True]
    assert_close(found[0], expected[0])
    assert not feeds_back or found[1].isfinite().all()
