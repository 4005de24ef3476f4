"""Whatever a step reads may change between calls, and whatever tensor it reaches gets its gradient."""

import collections
import dataclasses
import functools
import math
import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import Linear
from torch.nn import functional as F

from rnnlg_cuda import BackendError, nn, ops
from rnnlg_cuda.scan import compiler
from rnnlg_cuda.scan.frontend import dynamo
from tests.support.parity import assert_close
from tests.support.scan import Cell, flat, own_loop, with_gradients

T, B, H = 3, 4, 5
GAIN = 2.0


@pytest.fixture(autouse=True)
def fused():
    with ops.use_backend("fused"):
        yield


def agrees(layer, *context, learnt=(), rows=B, calls=3):
    """With the cell's own loop over the whole batch, in float32, since a copy would not share its globals."""
    x, h = torch.rand(T, rows, H, requires_grad=True), torch.rand(rows, H) + 0.5
    # The first call is checked against an earlier one's replay, and the third is a replay itself.
    runs = [with_gradients([layer(x, h, *context)[1]], [x, *learnt]) for _ in range(calls)]
    for row in x:
        h = layer.cell(row, h, *context)
    for theirs, *found in zip(with_gradients([h], [x, *learnt]), *runs, strict=True):
        for ours in found:
            assert_close(ours, theirs)


@dataclasses.dataclass(slots=True)
class Config:
    gain: float


class Schedule:
    gain = 2.0

    def __call__(self):
        return self.gain


def test_a_setting_is_read_again_wherever_it_lives(monkeypatch):
    class Warm(Cell):
        gain = 2.0

        def helper(self, h, gain=2.0):
            return h * gain

    enclosed = 2.0

    def step(s, x, h, named):
        gains = s.config.gain, s.schedule(), s.gain, GAIN, enclosed, s.queue[0], s.partial(), named["gain"]
        return s.f(s.helper(h) / math.prod(gains) * s.numpy + x * s.array[1] + s.training) * next(
            iter(s.ordered.values())
        )

    cell = Warm(step, config=Config(2.0), schedule=Schedule(), queue=collections.deque([2.0]), f=torch.tanh)
    cell.partial, cell.numpy, cell.array = functools.partial(abs, 2.0), np.float64(200), np.ones(2)
    cell.ordered = collections.OrderedDict(a=1.0, b=0.5)
    layer, named = nn.Scan(cell), {"gain": 2.0}
    changes = [
        lambda: None,
        lambda: setattr(cell, "config", Config(0.5)),
        lambda: monkeypatch.setattr(Schedule, "gain", 3.0),
        lambda: setattr(Warm, "gain", 3.0),
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
        lambda: cell.queue.appendleft(3.0),
        lambda: setattr(cell, "partial", functools.partial(abs, 3.0)),
        lambda: named.update(gain=3.0),
        lambda: setattr(cell, "numpy", np.float64(900)),
        lambda: cell.array.fill(3),
        lambda: setattr(Warm.helper, "__defaults__", (5.0,)),
        lambda: setattr(Warm, "helper", lambda self, h: h * 7.0),
        lambda: setattr(Warm, "forward", lambda s, *given: s.step(s, *given) * 2),
        lambda: setattr(Warm.forward, "__code__", (lambda s, *given: s.step(s, *given) * 3).__code__),
        lambda: cell.ordered.move_to_end("a"),
        lambda: setattr(cell, "f", torch.sin),
        cell.eval,
    ]
    for change in changes:
        change()
        agrees(layer, named)
    enclosed = 3.0
    agrees(layer, named)


def test_globals_of_a_file_that_is_no_module(tmp_path):
    (tmp_path / "own.py").write_text("GAIN = 2.0\ndef step(x, h):\n    return h / GAIN + x\n")
    layer = nn.Scan(runpy.run_path(str(tmp_path / "own.py"), run_name=__name__)["step"])
    for gain in (3.0, 0.5):
        layer.cell.__globals__["GAIN"] = gain
        agrees(layer)


def test_the_grad_mode_and_the_batch_size_are_read_too():
    layer = nn.Scan(lambda x, h: (h + x if torch.is_grad_enabled() else h - x) * (2 if len(h) == 3 else 1))
    agrees(layer)
    with torch.no_grad():
        for rows in (B, 3, 1):
            agrees(layer, rows=rows)


def test_a_method_of_a_module_is_replaced(monkeypatch):
    class Inner(torch.nn.Module):
        def forward(self, h):
            return self.helper(h)

        def helper(self, h):
            return h.sin() if torch.compiler.is_compiling() else h.cos()

    layer = nn.Scan(Cell(lambda s, x, h: s.w(s.inner(h + x)), inner=Inner(), w=Linear(H, H)))
    agrees(layer)
    for owner, name in [(Inner, "helper"), (Inner, "forward"), (Linear, "forward")]:
        monkeypatch.setattr(owner, name, lambda self, h, name=name: h * len(name))
        agrees(layer)


def test_every_tensor_that_it_reaches_learns():
    bound, enclosed, listed = (Linear(H, H) for _ in range(3))
    cell = Cell(
        lambda s, x, h: enclosed(s.f(h + x)).tanh() * s.made["gain"] + s.others[0](h), f=bound.forward
    )
    cell.others, cell.made, layer = [listed], {}, nn.Scan(cell)
    for _ in range(2):
        gain = torch.randn(B, H, requires_grad=True)  # one with rows, and no leaf
        cell.made["gain"] = gain.exp()
        x, h = torch.rand(T, B, H), torch.rand(B, H)
        learnt = [gain, bound.weight, enclosed.bias, listed.weight]
        found = with_gradients([layer(x, h)[1]], learnt)
        cell.made["gain"] = gain.exp()
        for ours, theirs in zip(
            found, with_gradients([functools.reduce(lambda h, x: cell(x, h), x, h)], learnt), strict=True
        ):
            assert_close(ours, theirs)


def test_hooks_and_other_weights_are_noticed(monkeypatch):
    layer = nn.Scan(Cell(lambda s, x, h: s.w(h + x), w=Linear(H, H)))
    agrees(layer)
    with layer.cell.w.register_forward_hook(lambda module, given, result: result.tanh()):
        agrees(layer)
    with layer.cell.register_forward_pre_hook(lambda _, given, named: (given[::-1], named), with_kwargs=True):
        agrees(layer)
    doubling = torch.nn.modules.module.register_module_forward_hook(
        lambda m, _, y: y * 2 if type(m) is Linear else y
    )
    with doubling, ops.use_backend("auto"), pytest.warns(RuntimeWarning, match="hook on all modules"):
        agrees(layer)
    layer.cell.w = Linear(H, H)
    agrees(layer)
    monkeypatch.setattr(F, "linear", lambda h, weight, bias=None: h @ weight.T)
    agrees(layer)
    layer.cell.w.weight.data = torch.randn(1, H)
    layer.cell.w.bias = None
    with ops.use_backend("auto"), pytest.raises(ValueError, match="a state like"):
        agrees(layer)


class Spike(torch.autograd.Function):
    scale = 3.0

    @staticmethod
    def forward(ctx, v, slope):
        ctx.save_for_backward(v)
        ctx.slope = slope
        return (v > 0).to(v)

    @staticmethod
    def backward(ctx, grad):
        return grad / (ctx.slope / 2 + Spike.scale * ctx.saved_tensors[0].abs()), None


NUMBERS = {
    "a power": lambda s, x, h: (h + x) ** (1 / s.value) / 9,
    "a schedule": lambda s, x, h: (
        h * math.exp(-s.count / 7) + x * max(math.cos(s.value), 0.1) * min(1, s.count / 9)
    ),
    "settings": lambda s, x, h: F.leaky_relu(h - 1, s.value).clamp(max=s.value) + torch.full_like(x, s.value),
    "work on weights": lambda s, x, h: h @ (s.w * s.value).softmax(0) + x * (s.count % 3),
    "a surrogate": lambda s, x, h: h + Spike.apply(x - 0.5, s.value),
    "unused": lambda s, x, h: h + x,
}


@pytest.mark.parametrize("name", NUMBERS)
def test_a_number_that_keeps_changing_is_traced_at_most_once_more(name):
    layer = nn.Scan(Cell(NUMBERS[name], w=torch.randn(H, H)))
    with mock.patch.object(dynamo, "capture", wraps=dynamo.capture) as capture:
        for layer.cell.count, layer.cell.value in enumerate([0.7, 0.71, 1.0, 0.5, 0.2, 2.0], 2):
            agrees(layer)
    assert capture.call_count == (1 if name == "unused" else 2)


def test_a_setting_of_a_backward_that_changes_after_forward(monkeypatch):
    layer = nn.Scan(Cell(NUMBERS["a surrogate"], value=0.7))
    x, h = torch.rand(T, B, H, requires_grad=True), torch.rand(B, H)
    first, second, expected = layer(x, h)[1], layer(x, h)[1], own_loop(layer.cell, x, h)[1]
    layer.cell.value = 0.1  # which ctx has kept
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (first, expected)))
    monkeypatch.setattr(Spike, "scale", 9.0)
    with pytest.raises(RuntimeError, match=r"reads scale, which has changed from 3\.0 to 9\.0"):
        second.sum().backward()


def test_an_operator_that_is_plain_pytorch_within(monkeypatch):
    def spiking(x, slope):
        return Spike.apply(x - 0.5, slope * GAIN)

    definition = torch.library.Library("rnnlg_tests", "DEF")
    definition.define("fire(Tensor x, float slope) -> Tensor")
    layer = nn.Scan(lambda x, h: h + torch.ops.rnnlg_tests.fire(x, 2))
    for kernel, gain in [(spiking, 2.0), (spiking, 0.7), (lambda x, slope: x * slope, 0.7)]:
        monkeypatch.setitem(globals(), "GAIN", gain)
        library = torch.library.Library("rnnlg_tests", "IMPL")
        library.impl("fire", kernel, "AutogradCPU")
        agrees(layer)
        library._destroy()
    definition._destroy()


def test_a_patched_method_of_tensor(monkeypatch):
    layer = nn.Scan(lambda x, h: F.tanh(h + x))  # which calls the method
    agrees(layer)
    monkeypatch.setattr(torch.Tensor, "__repr__", lambda t: "unrelated")
    agrees(layer)
    monkeypatch.setattr(torch.Tensor, "tanh", lambda t: t.sin() * GAIN)
    with ops.use_backend("auto"), pytest.warns(RuntimeWarning, match="Tensor.tanh, which has been patched"):
        agrees(layer)
    monkeypatch.undo()
    agrees(layer)


@pytest.mark.parametrize("rows", [1, B])
def test_a_length_that_keeps_changing_is_traced_once_more(rows):
    def step(s, x, h, mask):
        scores = (s.sources @ h[..., None]).squeeze(2).masked_fill(~mask, -9)
        return ((scores.softmax(1)[..., None] * s.sources).sum(1) + x).tanh()

    layer = nn.Scan(Cell(step))
    with mock.patch.object(dynamo, "capture", wraps=dynamo.capture) as capture:
        for S in (6, 7, 19, 2, H):
            layer.cell.sources = torch.randn(rows, S, H, requires_grad=True)
            agrees(layer, torch.rand(rows, S) < 0.7, learnt=[layer.cell.sources], rows=rows)
    assert capture.call_count == 2
    assert not vars(layer.cell.sources)
    with pytest.raises(BackendError, match="broadcast"):
        layer(torch.rand(T, rows, H), torch.rand(rows, H), torch.rand(rows, 3) < 0.7)


def test_an_annealed_dropout_rate():
    layer = nn.Scan(Cell(lambda s, x, h: s.drop(x), drop=torch.nn.Dropout()))
    with mock.patch.object(dynamo, "capture", wraps=dynamo.capture) as capture:
        for layer.cell.drop.p in (0.5, 0.4, 0.8, 0.1):
            y = layer(torch.ones(200, B, 50), torch.zeros(B, 50))[0]
            assert float((y == 0).float().mean()) == pytest.approx(layer.cell.drop.p, abs=0.01)
            assert float(y.max()) == pytest.approx(1 / (1 - layer.cell.drop.p))
    assert capture.call_count == 2


def test_a_number_that_decides_a_branch_or_an_index():
    layer = nn.Scan(Cell(lambda s, x, h: (h if s.count < 4 else -h) * s.count + x[:, s.count // 6, None]))
    with mock.patch.object(dynamo, "capture", wraps=dynamo.capture) as capture:
        for layer.cell.count in (2, 3, 5, 6, 3):
            agrees(layer)
    assert capture.call_count == 4


def test_a_cell_that_never_settles_runs_as_its_loop(monkeypatch):
    monkeypatch.setattr(compiler, "MOST_TRACES", 2)
    layer = nn.Scan(Cell(lambda s, x, h: h + x * len(s.name)))
    with ops.use_backend("auto"), pytest.warns(RuntimeWarning, match="changes at every call"):
        for layer.cell.name in ("ab", "cd", "ef", "ghi"):
            agrees(layer, calls=1)


def test_a_reset_of_dynamo_and_a_callers_graph_break_change_nothing():
    layer, x, h = nn.Scan(torch.nn.GRUCell(H, H)), torch.randn(T, B, H), torch.randn(B, H)
    expected = own_loop(layer.cell, x, h)
    layer(x, h)
    torch.compiler.reset()
    broken = torch.compile(lambda: torch.compiler.disable(layer, recursive=False)(x, h), backend="eager")
    for found in (layer(x, h), broken()):
        for ours, theirs in zip(flat(found), expected, strict=True):
            assert_close(ours, theirs)
    assert not torch._dynamo.config.allow_rnn


def test_built_in_cells_never_load_dynamo():
    script = """
import sys, torch, rnnlg_cuda
from rnnlg_cuda import cells, nn, ops
from rnnlg_cuda.families.handwriting.network import Handwriter, PenArchitecture, Sizes
from rnnlg_cuda.families.handwriting.pen import write
from rnnlg_cuda.families.lm.scanned import ScanStack
with ops.use_backend("fused"):
    rnnlg_cuda.fuse(torch.nn.LSTM(4, 5, proj_size=3))(torch.ones(9, 2, 4))[0].sum().backward()
    rnnlg_cuda.freeze(nn.Scan(cells.SLSTM(4, 4)))
    stack, x = ScanStack("LayerNormGRU", 4, 1), torch.ones(3, 2, 4)
    stack(x, None, stack.zeros(x, 2), x)
    network = Handwriter(Sizes(5), PenArchitecture(hidden=4, layers=2)).eval()
    with torch.no_grad():
        write([network], [(2, 3)], torch.zeros(1, 1, 3), torch.rand(9, 1, 4), [9], 1.0)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
