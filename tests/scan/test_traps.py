"""Cells and calls that a compiler could get wrong without a sound."""

from collections import namedtuple
from unittest import mock

import pytest
import torch
from torch.nn import Linear, Parameter

from rnnlg_cuda import cells, nn, ops
from rnnlg_cuda.kernels import cache
from rnnlg_cuda.scan.execution import recompute
from tests.support.parity import assert_close
from tests.support.scan import Cell, check, flat, own_loop, randomised, sources, with_gradients

T, B, H = 4, 3, 7
Memory = namedtuple("Memory", "h c")


def sequence(width=H):
    return torch.randn(T, B, width), torch.randn(B, width)


def warmed(s, x, h):
    return (s.w(h) / s.temperature + x).tanh()


def test_new_sizes_and_temperatures_compile_nothing(emitter):
    layer = nn.Scan(cells.AttentionLSTM(5, H)).to(emitter.device)
    paths = set()
    for steps, rows, length in [(3, 2, 4), (1, 1, 3), (5, H, H), (2, 5, 5), (2, 9, 35)]:
        arguments = torch.randn(steps, rows, 5), tuple(torch.randn(2, rows, H)), *sources(rows, length, H)
        check(layer, *arguments, device=emitter.device)
        x, _, *context = arguments
        moved = x.to(emitter.device), None, *(t.to(emitter.device) for t in context)
        paths.add(layer.explain(*moved).splitlines()[-1])
    cell = Cell(warmed, w=Linear(H, H)).to(emitter.device)
    for cell.temperature in (0.7, 0.3):
        paths.add(nn.Scan(cell).explain(*(t.to(emitter.device) for t in sequence())).splitlines()[-1])
    assert len(paths) == 2


def test_lanes_past_a_row_reach_no_reduction(emitter):
    def step(_, x, h):
        odd = (x + h)[:, 3:20] - 5  # all negative, and its logarithm and reciprocal are not finite at zero
        found = (
            odd.amax(1, True) + (-odd).log().sum(1, True) + (1 / odd).mean(1, True) + odd.logsumexp(1, True)
        )
        return (h + found / 40).tanh()

    check(Cell(step), torch.rand(T, B, 21), torch.rand(B, 21), device=emitter.device)


def test_weights_used_twice_tied_frozen_or_unused(emitter):
    def step(s, x, h):
        return s.tied(s.first(s.first(h).tanh() + x).tanh()) * s.frozen(h).sigmoid() + s.first.weight[0]

    cell = Cell(step, **{name: Linear(H, H) for name in ("first", "tied", "frozen", "unused")})
    cell.tied.weight = cell.first.weight
    cell.frozen.requires_grad_(False)
    check(cell, *sequence(), device=emitter.device)
    nn.Scan(cell)(*(t.to(emitter.device) for t in sequence()))[0].sum().backward()
    assert cell.unused.weight.grad is None
    assert cell.frozen.weight.grad is None


def test_a_state_that_passes_through_swaps_or_is_returned_twice(emitter):
    def step(s, x, state):
        same, first, second, *_ = state
        new = (s.w(first) + x * same).tanh()
        return same, second, first, new, new, x, torch.zeros_like(x), s.w.bias.expand_as(x)

    layer = nn.Scan(Cell(step, w=Linear(H, H)), emit=(3, 0, 3, -1, 5))
    lengths, resets = torch.tensor([4, 0, 3]), torch.rand(T, B) < 0.3
    check(
        layer,
        sequence()[0],
        tuple(torch.randn(8, B, H)),
        lengths=lengths,
        resets=resets,
        device=emitter.device,
    )


def test_a_named_state_with_a_matrix_and_a_number_in_it(emitter):
    def step(s, x, state):
        h, (matrix, count) = state
        matrix = 0.9 * matrix + h[:, :, None] * x[:, None]
        return Memory((matrix @ s.w(x)[..., None])[..., 0].tanh() / count[:, None], [matrix, count + 1])

    x, h = (t.to(emitter.device) for t in sequence())
    state = Memory(h, [torch.randn(B, H, H).to(h), torch.ones(B).to(h)])
    layer = nn.Scan(Cell(step, w=Linear(H, H)))
    check(layer, x, state, device=emitter.device)
    assert layer(x, state)[1].c[1].tolist() == [T + 1] * B


def test_detached_and_untracked_values_get_no_gradient(emitter):
    def step(s, x, h):
        with torch.no_grad():
            scale = s.w(h).sigmoid() * s.w.bias.exp()
        spike = (h > 0).to(h) + h.sigmoid() - h.sigmoid().detach()
        return (s.w(spike) * scale + x @ s.w.weight.detach()).tanh()

    check(Cell(step, w=Linear(H, H)), *sequence(), device=emitter.device)


def test_batch_norm_in_evaluation(emitter):
    cell = Cell(lambda s, x, h: s.norm(h + x).tanh(), norm=randomised(torch.nn.BatchNorm1d(H)))
    cell(*torch.randn(2, B, H))
    check(cell.eval(), *sequence(), device=emitter.device)


def test_integer_inputs_and_work_on_parameters(emitter):
    def step(s, x, h, gain, nothing):
        return (s.w(h) * s.decay.exp().cumprod(0) * gain + (x % 3 == 0)).tanh()

    w = torch.nn.utils.parametrizations.weight_norm(Linear(H, H))
    cell = Cell(step, w=w, decay=Parameter(torch.randn(H) / 9))
    check(cell, torch.randint(11, (T, B, H)), torch.randn(B, H), 0.5, None, device=emitter.device)


def test_what_lies_past_a_length_is_never_read(emitter):
    layer, lengths = nn.Scan(randomised(cells.LayerNormLSTM(5, H)), reverse=True), torch.tensor([4, 1, 0])
    x = torch.randn(T, B, 5).masked_fill((torch.arange(T)[:, None] >= lengths)[..., None], torch.nan)
    check(layer, x, tuple(torch.randn(2, B, H)), lengths=lengths, device=emitter.device)


def test_batch_first_and_strided_arguments(emitter):
    cell = torch.nn.GRUCell(5, H).to(emitter.device)
    x, h = (
        torch.randn(B, T, 10).to(emitter.device)[..., ::2],
        torch.randn(1, H).to(emitter.device).expand(B, H),
    )
    resets = torch.rand(B, T) < 0.4
    output, last = nn.Scan(cell, batch_first=True)(x, h, lengths=[4, 2, 3], resets=resets)
    expected = own_loop(cell, x.transpose(0, 1), h, lengths=[4, 2, 3], resets=resets.T)
    assert_close(output.transpose(0, 1), expected[0])
    assert_close(last, expected[1])


def test_a_batch_merged_with_heads_or_with_itself(emitter):
    def step(s, x, h, keys, table):
        x, h = s.w(torch.cat([x, h])).chunk(2)
        found, _ = s.attention(h[:, None], keys, keys)
        return (found[:, 0] + x @ table + keys.roll(1, 0)[:, 0].detach() * 0).tanh()

    cell = Cell(step, w=Linear(6, 6), attention=torch.nn.MultiheadAttention(6, 2, batch_first=True))
    x, h, keys, table = (
        t.to(emitter.device)
        for t in (torch.randn(T, 6, 6), torch.randn(6, 6), torch.randn(6, 4, 6), torch.randn(6, 6))
    )
    expected = h
    for row in x:
        expected = cell.to(emitter.device)(row, expected, keys, table)
    assert_close(nn.Scan(cell)(x, h, keys, table)[1], expected)


def delta(s, x, state):
    key = torch.nn.functional.normalize(s.key(x).view(-1, 2, 19, 1), dim=2)
    memory = state[0] * 0.9 + key @ (x.view(-1, 2, 1, 9) - key.mT @ state[0])
    return (s.mix @ memory).tanh().sum((1, 2)), (memory, state[1] + 1)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_matrix_state_is_computed_again_in_chunks(reverse, emitter, monkeypatch):
    monkeypatch.setattr(recompute, "MOST_KEPT", 0)
    monkeypatch.setattr(recompute, "FEWEST_STEPS", 3)
    layer = nn.Scan(Cell(delta, key=Linear(18, 38), mix=Parameter(torch.randn(11, 19) / 4)), reverse=reverse)
    state, lengths = (torch.randn(B, 2, 19, 9), torch.arange(B)), torch.tensor([11, 0, 5])
    with mock.patch.object(
        recompute.Chunks, "_part", autospec=True, side_effect=recompute.Chunks._part
    ) as part:
        check(
            layer,
            torch.randn(11, B, 18),
            state,
            lengths=lengths,
            resets=torch.rand(11, B) < 0.2,
            device=emitter.device,
            pair=True,
        )
    assert part.call_count == 2 * 4


def test_a_large_convolution_is_left_to_torch():
    layer = nn.Scan(Cell(lambda s, x, h: s.conv(h + x).tanh(), conv=torch.nn.Conv2d(32, 32, 3, padding=1)))
    small, large = (
        layer.explain(torch.zeros(2, rows, 32, 6, 6), torch.zeros(rows, 32, 6, 6)) for rows in (2, 199)
    )
    assert "Source" in small
    assert "torch is faster" in large


def test_the_persons_names_stay_out_of_the_source(emitter):
    class Secret(torch.nn.Module):
        def forward(self, secret_x, secret_h, secret_word):
            return getattr(self, secret_word)(secret_h) + secret_x

    cell = Secret()
    cell.add_module('secret"); /*', Linear(H, H))
    x, h = (t.to(emitter.device) for t in sequence())
    text = nn.Scan(cell).to(emitter.device).explain(x, h, 'secret"); /*')
    (source,) = cache.folder().rglob(text.rpartition("/")[2])
    assert "backward" in source.read_text()
    assert "secret" not in source.read_text().lower()


@pytest.mark.parametrize("rows", [1, 5, 40])
def test_threads_give_the_same_bits_again(rows):
    layer, x = nn.Scan(randomised(cells.LayerNormLSTM(5, 19))), torch.randn(30, rows, 5)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        with ops.use_backend("fused"):
            check(layer, x[:6], tuple(torch.randn(2, rows, 19)), lengths=torch.randint(7, (rows,)))
            runs = [with_gradients(flat(layer(x)), list(layer.parameters())) for _ in range(2)]
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *runs))


def test_explain_says_what_is_hoisted():
    text = nn.Scan(cells.PeepholeLSTM(5, H)).explain(torch.randn(T, B, 5))
    assert "Ahead of the loop: product with a 28×5 weight" in text
    assert "2. product with a 28×7 weight" in text
