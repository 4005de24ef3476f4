"""The generated CUDA under the sanitizers and NVRTC, and its check at first use."""

from unittest import mock

import pytest
import torch

from bench.kernels import gpu_resources
from rnnlg_cuda import BackendError, cells, nn, ops
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.scan.arguments import describe
from rnnlg_cuda.scan.loop import Order
from tests.support import backends, card, emulation
from tests.support.scan import Cell, check, flat, randomised, sources

FRAME = 16 * 512  # bytes of shared memory that a block needs for its partial sums


def problem(name, T=3, B=3, width=5, H=19):
    torch.manual_seed(0)
    cell, x = randomised(getattr(cells, name)(width, H), 0.05).eval(), torch.randn(T, B, width)
    state = tuple(torch.rand_like(s) + 0.5 for s in cell.initial_state(x[0]))
    return nn.Scan(cell), x, state, *(sources(B, 37, H) if name == "AttentionLSTM" else ())


def ragged(name, **sizes):
    check(*problem(name, **sizes), lengths=torch.tensor([3, 0, 2]), resets=torch.eye(3, dtype=torch.bool))


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
@pytest.mark.parametrize("name", ["LayerNormLSTM", "MogrifierLSTM", "AttentionLSTM"])
def test_the_sanitizers_find_nothing(name, sanitizer):
    with backends.activate("emulated", sanitizer=sanitizer):
        ragged(name)


@pytest.mark.parametrize("room", [64, 6000], ids=["vectors spilled", "some weights resident"])
def test_a_card_with_little_shared_memory(room):
    with backends.activate("emulated", sanitizer="address", shared_limit=FRAME + room):
        ragged("LayerNormLSTM")


def test_rows_wider_than_a_block():
    with backends.activate("emulated"):
        ragged("LayerNormLSTM", H=531)


@pytest.mark.parametrize("barrier", ["the parts are written", "the product is complete", "each warp's total"])
def test_a_missing_barrier_is_noticed(barrier):
    with (
        backends.activate("emulated", sanitizer="thread"),
        emulation.planted(f"__syncthreads();  // {barrier}", "//"),
        pytest.raises(emulation.KernelFault, match="data race"),
    ):
        ragged("LayerNormLSTM")


@pytest.mark.parametrize("name", cells.__all__)
def test_nothing_spills(name):
    pytest.importorskip("cupy", reason="needs CuPy (the gpu-checks extra)")
    layer, *arguments = problem(name, width=128, H=128)
    with backends.activate("emulated"), mock.patch.object(launch, "submit") as submit:
        sum(y.sum() for y in flat(layer(*arguments))).backward()
    kernels = [call.args[0] for call in submit.call_args_list]
    assert [kernel.name for kernel in kernels] in (["forward", "backward"], ["resident_units"] * 2)
    for arch in (75, 80, 90, 120) if name == "LayerNormLSTM" else (90,):
        assert [gpu_resources.resources(kernel, arch).spilled for kernel in kernels] == [0, 0]


@pytest.fixture
def new_card(tmp_path):
    with card.new_card(tmp_path):
        yield


def test_a_kernel_is_checked_once_on_a_card(new_card):
    with mock.patch.object(launch, "submit", wraps=launch.submit) as submit:
        for _ in range(2):
            ragged("AttentionLSTM")
    assert submit.call_count == 3 + 2 * 2


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("= total;", "= total * 1.1f;", "disagrees with plain PyTorch"),
        ("copy(p0, a.kept + token *", "copy(p0, a.kept + next *", "disagrees with plain PyTorch"),
        ("= total;", "= nothing;", "fails to compile or launch"),
    ],
)
def test_a_faulty_kernel_is_set_aside(new_card, right, wrong, message):
    with emulation.planted(right, wrong):
        with pytest.warns(RuntimeWarning, match=message):
            ragged("LayerNormLSTM")
        with ops.use_backend("fused"), pytest.raises(BackendError, match=message):
            ragged("LayerNormLSTM")


def test_a_weight_that_is_used_twice_passes_the_check(new_card):
    cell = Cell(lambda s, x, h: s.w(s.w(h).tanh() + x), w=torch.nn.Linear(4, 4))
    with ops.use_backend("fused"):
        check(cell, torch.randn(3, 2, 4), torch.randn(2, 4))


def looking_up(s, x, state):
    token, h, total = state
    h = (h + (s.table[token] + x)[:, :, None]).tanh()
    return token + 1, h, total + h.sum((1, 2))


def test_states_of_every_shape_and_type_pass_the_check(new_card):
    layer = nn.Scan(Cell(looking_up, table=torch.nn.Parameter(torch.randn(3, 4))), emit=1)
    for B in (3, 1):
        state = torch.ones(B, 5).long()[:, -1], torch.randn(B, 4, 2), torch.randn(B)
        with ops.use_backend("fused"):
            check(layer, torch.randn(2, B, 4), state, resets=torch.eye(2, B, dtype=torch.bool))


def test_an_integer_state_does_not_make_a_call_of_nan_prove_anything(new_card):
    layer = nn.Scan(Cell(lambda s, x, state: (s.w(state[0] + x), state[1] + 1), w=torch.nn.Linear(4, 4)))
    x, state = torch.randn(2, 3, 4), (torch.randn(3, 4), torch.zeros(3).long())
    with emulation.planted("= total;", "= total * 1.1f;"), ops.use_backend("fused"):
        layer(x * torch.nan, state)
        with pytest.raises(BackendError, match="disagrees"):
            layer(x, state)


def test_a_call_that_shows_nothing_proves_nothing(new_card):
    layer, x, state = problem("LayerNormLSTM", T=1, B=6)
    with emulation.planted("= total;", "= total * 1.1f;"), ops.use_backend("fused"):
        layer(x, state, lengths=[0] * 6)
        layer(x * torch.nan, state)
        with pytest.raises(BackendError, match="disagrees"):
            layer(x, state, lengths=[0, 0, 0, 0, 0, 1])


def test_numbers_on_the_host_are_sent_to_the_card():
    cell = Cell(lambda s, x, h, gain: h * (-1 / s.tau).exp() + x * gain, tau=torch.tensor(2.0))
    x, h = torch.empty(3, 2, 4, device="meta"), torch.empty(2, 4, device="meta")
    with backends.activate("emulated"), mock.patch.dict(ops.backends.PACKAGES, meta=gpu.__name__):
        layer = nn.Scan(cell)
        found = layer._compiler.find(describe(layer.cell, x, h, (torch.tensor(0.5),), 0, 3), False)
    call = found.kernel.call(found.tensors, (), found.sizes, Order(3))
    assert [t.device.type for t in call.inputs] == ["meta"] * 3


def test_a_cell_that_no_schedule_serves_is_left_to_the_loop(new_card, monkeypatch):
    monkeypatch.setattr("rnnlg_cuda.kernels.cuda.scan.MOST_BYTES_A_ROW", 1000)
    with pytest.warns(RuntimeWarning, match="very large"):
        ragged("LayerNormLSTM")


def test_nothing_is_checked_within_a_capture(new_card):
    with (
        card.capturing(),
        mock.patch.object(launch, "submit") as submit,
        pytest.warns(RuntimeWarning, match="before capturing"),
    ):
        ragged("LayerNormLSTM")
    submit.assert_not_called()
