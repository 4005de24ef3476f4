"""The check of each GPU kernel against its twin, with faults planted in the emulated kernels."""

import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from rnnlg_cuda import BackendError, nn, ops
from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.cuda.program import Program
from rnnlg_cuda.kernels.gpu import records, trials
from rnnlg_cuda.kernels.signatures import gate_cost
from rnnlg_cuda.ops import first_use, small_cases
from tests.support import backends, card, parity, problems

CHECK = PARITY = 3  # launches: a forward without a workspace, one with, and a backward
FAULTS = {
    "a wrong value": ("a.from_x[", "a.from_x[1 ^ ", "disagrees with plain PyTorch on y"),
    "a wrong gradient": ("a.dy[", "a.dy[1 ^ ", "disagrees with plain PyTorch on the gradient of"),
    "no compilation": ("a.dy[", "a.why[", "fails to compile or launch"),
    "a crash": ("a.dy[", "a.dy[(i64(1) << 40) + ", "fails to compile or launch"),
}


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    """Emulation takes a block at a time."""
    monkeypatch.setitem(small_cases.SMALL, "B", 5)


@pytest.fixture
def launches(tmp_path):
    """The names of the CUDA kernels launched on a new card, which has no Triton kernel for a recurrence."""
    with card.new_card(tmp_path), mock.patch("rnnlg_cuda.kernels.gpu.recurrence.kernels") as kernels:
        kernels.return_value = ["resident"]
        with mock.patch.object(launch, "submit", wraps=launch.submit) as submit:
            yield lambda: [call.args[0].name for call in submit.call_args_list]


def planted(fault):
    right, wrong, _ = FAULTS[fault]
    submit, spoilt = launch.submit, {}

    def run(kernel, *rest):
        built = kernel.program
        if built not in spoilt:
            spoilt[built] = Program(built.file, built.operand, built.constants)
            spoilt[built].source = built.source.replace(right, wrong)
            assert spoilt[built].source != built.source
        submit(kernel._replace(program=spoilt[built]), *rest)

    return mock.patch.object(launch, "submit", run)


def test_a_kernel_is_checked_once_for_all_sizes_and_processes(launches):
    parity.check(problems.recurrence(), "cpu")
    assert len(launches()) == CHECK + PARITY
    card.forget()
    parity.check(problems.recurrence(T=5, B=3), "cpu")
    assert len(launches()) == CHECK + 2 * PARITY
    parity.check(problems.recurrence(H=5), "cpu")
    assert len(launches()) == 2 * CHECK + 3 * PARITY


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_kernel_is_set_aside_with_one_warning(launches, fault, recwarn):
    with planted(fault):
        for T in (3, 4):
            parity.check(problems.recurrence(T=T), "cpu")
    (warning,) = recwarn
    assert "the resident kernel of recurrence" in str(warning.message)
    assert FAULTS[fault][2] in str(warning.message)


def test_the_verdict_stands_until_its_file_is_deleted(launches):
    with ops.use_backend("fused"):
        with planted("a wrong gradient"), pytest.raises(BackendError, match="on the gradient of"):
            parity.check(problems.recurrence(), "cpu")
        card.forget()
        before = launches()
        with pytest.raises(BackendError, match="to check it again") as raised:
            parity.check(problems.recurrence(), "cpu")
        assert launches() == before
        Path(str(raised.value).split("delete ")[1].removesuffix(" to check it again")).unlink()
        parity.check(problems.recurrence(), "cpu")


@pytest.mark.filterwarnings("ignore:a fused kernel is set aside")
def test_the_operator_sets_it_aside_too(launches):
    problem = problems.recurrence()
    given = parity.tensors(problem)
    inputs, options = parity.arguments(problem, given)
    learnt = [given[name] for name in problem.differentiable()]
    with planted("a wrong value"):
        y = torch.ops.rnnlg_cuda.recurrence(*inputs, *options, True)[0]
        found = y, *torch.autograd.grad(y.square().sum(), learnt)
    with ops.use_backend("eager"):
        y = parity.run(problem, given)["y"]
        torch.testing.assert_close(found, (y, *torch.autograd.grad(y.square().sum(), learnt)))


def test_nothing_is_checked_inside_a_capture(launches):
    problem = problems.recurrence()
    with card.capturing():
        with pytest.warns(RuntimeWarning, match="once before capturing"):
            parity.check(problem, "cpu")
        with ops.use_backend("fused"), pytest.raises(BackendError, match="once before capturing"):
            parity.check(problem, "cpu")
    assert not launches()
    parity.check(problem, "cpu")
    card.forget()
    with card.capturing(), ops.use_backend("fused"):
        parity.check(problem, "cpu")
    assert len(launches()) == CHECK + 2 * PARITY


def test_lack_of_memory_is_no_verdict(launches):
    with (
        mock.patch.object(launch, "submit", side_effect=torch.OutOfMemoryError),
        pytest.raises(torch.OutOfMemoryError),
    ):
        parity.check(problems.recurrence(), "cpu")
    with ops.use_backend("fused"):
        parity.check(problems.recurrence(), "cpu")


@pytest.mark.parametrize("crashed", [False, True])
def test_an_error_outlives_the_process_only_if_it_crashed_the_card(launches, crashed):
    with ops.use_backend("fused"):
        with (
            mock.patch.object(launch, "submit", side_effect=RuntimeError("no luck")),
            mock.patch.object(trials, "wait", side_effect=[None, RuntimeError() if crashed else None]),
            pytest.raises(BackendError, match="no luck"),
        ):
            parity.check(problems.recurrence(), "cpu")
        with pytest.raises(BackendError, match="no luck"):
            parity.check(problems.recurrence(T=5), "cpu")
        card.forget()
        with pytest.raises(BackendError, match=r"no luck.*delete") if crashed else nullcontext():
            parity.check(problems.recurrence(), "cpu")
    assert len(launches()) == (0 if crashed else CHECK + PARITY)


def test_a_wide_gate_cost_is_checked_below_its_knee():
    real = gate_cost.Inputs(torch.zeros(2, 2, 139), torch.zeros(2, 139))
    case = small_cases.small_case(real, gate_cost.Options(), torch.Generator().manual_seed(0))
    steps = torch.cat([case.d0[None], case.acts]).diff(dim=0).norm(dim=2)
    assert 1 < steps.min() < steps.max() < gate_cost.KNEE


def test_new_twins_or_a_new_cudnn_are_checked_afresh(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.6.0"))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(__version__="14", cuda=mock.Mock()))
    version = records._code_version.__wrapped__
    monkeypatch.setattr(records, "OPS", shutil.copytree(records.OPS, tmp_path / "ops"))
    found = [version(), version()]
    for name in ("first_use.py", "unroll.py"):
        (records.OPS / name).write_text("")
        found.append(version())
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 1)
    assert found[0] == found[1] and len({*found, version()}) == 4


def test_a_cache_that_cannot_be_written_or_read(tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file" / "cache", tmp_path, tmp_path):
        with card.new_card(folder), ops.use_backend("fused"):
            parity.check(problems.gate_cost(), "cpu")
        for record in tmp_path.rglob("*.json"):
            assert "fault" in record.read_text()
            record.write_text("{")


@pytest.mark.parametrize("mode", ["inference", "autocast", "checkpoint", "float64"])
def test_the_callers_modes_and_random_numbers_are_untouched(launches, mode):
    layer, x = nn.LSTM(3, 4), torch.randn(2, 2, 3, requires_grad=True)
    state = torch.get_rng_state()
    with ops.use_backend("fused"), torch.inference_mode(mode == "inference"):
        if mode == "checkpoint":
            checkpoint(layer, x, use_reentrant=False)[0].sum().backward()
        with torch.autocast("cpu", enabled=mode == "autocast"):
            torch.set_default_dtype(torch.float64 if mode == "float64" else torch.float32)
            try:
                layer(x)
            finally:
                torch.set_default_dtype(torch.float32)
    assert len(launches()) > 3
    assert torch.equal(state, torch.get_rng_state())


CASES = {
    **{cell: lambda cell=cell: problems.recurrence(cell, H=19) for cell in problems.GATES},
    "one unit": lambda: problems.recurrence("rnn_relu", I=1, H=1, without=("bias_ih", "bias_hh")),
    **{name: make for name, make in problems.MAKERS.items() if name != "recurrence"},
    "attention_decoder": lambda: problems.attention_decoder(without=("lengths",)),  # or no row has a step
}


@pytest.mark.parametrize("backend", backends.GPU_BACK_END, indirect=True)
@pytest.mark.parametrize("case", [*CASES, "beam_topk"])
def test_a_right_kernel_passes_in_each_dtype(backend, case, tmp_path):
    if (backend.name, case) == ("interpreted", "attention_decoder"):
        pytest.skip("takes minutes in the interpreter")
    with (
        mock.patch.multiple(first_use, fault=card.REAL_CHECK, verdicts={}),
        mock.patch.object(records, "folder", lambda: tmp_path),
    ):
        for dtype in backend.dtypes:
            if case == "beam_topk":
                logits = torch.zeros(1, 3, 2, dtype=dtype, device=backend.device)
                ops.beam_topk(logits, logits[:, :, 0].float(), 7, logits > 0)
            else:
                problem = CASES[case]()
                parity.run(problem, parity.tensors(problem, backend.device, dtype))
    verdicts = [record.read_text() for record in tmp_path.rglob("*.json")]
    assert verdicts and all('"fault": null' in verdict for verdict in verdicts)
