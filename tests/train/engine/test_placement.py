"""The device, back end and precision that flags come to, on a mock of a machine with two cards."""

import json
from functools import partial

import pytest
import torch

from rnnlg_cuda import BackendError
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.ops import backends
from tests.support import cards
from train.engine.options import Runtime
from train.engine.placement import placed

NO_CUPY = "CuPy cannot be imported; run pip install 'rnnlg-cuda[cuda13]'"


@pytest.fixture
def machine(monkeypatch):
    """`causes` says why a kind of device has no kernels, and `asked` notes the current card meanwhile."""
    found = cards.install(monkeypatch)
    found.causes, found.asked = {}, set()

    def problem(kind):
        found.asked.add(found.current)
        return found.causes.get(kind)

    monkeypatch.setattr(backends, "problem", problem)
    monkeypatch.setattr(gpu, "card_problem", lambda index: found.causes.get(index))
    return found


@pytest.mark.parametrize(
    ("flags", "causes", "expected", "said"),
    [
        ({"fused": True}, {}, ("cuda:0", "cuda", "fused"), ""),
        ({}, {}, ("cuda:0", "cuda", "auto"), ""),
        ({"fused": True}, {"cuda": NO_CUPY}, ("cpu", "cpu", "fused"), NO_CUPY),
        ({}, {"cuda": NO_CUPY}, ("cpu", "cpu", "auto"), NO_CUPY),
        ({}, {0: "too old"}, ("cpu", "cpu", "auto"), "too old"),
        ({}, {"cuda": NO_CUPY, "cpu": "no compiler"}, ("cuda:0", "eager", "auto"), NO_CUPY),
        ({"device": "cuda"}, {"cuda": NO_CUPY}, ("cuda:0", "eager", "auto"), NO_CUPY),
        ({"device": "cuda"}, {0: "too old"}, ("cuda:0", "eager", "eager"), "too old"),
        ({"no_fused": True}, {"cuda": NO_CUPY}, ("cuda:0", "eager", "eager"), ""),
    ],
)
def test_work_goes_where_there_are_kernels(machine, capsys, flags, causes, expected, said):
    machine.causes = causes
    with placed(Runtime(**flags)) as placement:
        assert (str(placement.device), placement.backend, backends.mode) == expected
    err = capsys.readouterr().err
    assert said in err and err.count("\n") == bool(said)


def test_the_first_command_runs_without_cupy_unless_the_gpu_is_demanded(
    machine, rnnlg, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: None)
    machine.causes = {"cuda": NO_CUPY}
    command = "sclstm", "--fused", "--epochs", 1, "--hidden", 8, "--share", 0.2, "--out", tmp_path / "run"
    assert rnnlg(*command, "--device", "cuda", check=False).fails_with(NO_CUPY)
    assert rnnlg(*command).err.count(NO_CUPY) == 1
    assert json.loads((tmp_path / "run/metrics.json").read_text())["backend"] == "cpu"
    assert "Luigi" in rnnlg("generate", tmp_path / "run", "inform(name=Luigi;area=Soho)").out


def test_a_process_works_on_its_own_card(machine, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with placed(Runtime(device="cuda")) as placement:
        assert placement.device.index == machine.current == 1
    assert machine.asked == {1} and machine.current == 0


def test_no_index_means_the_current_card(machine):
    machine.current = 1
    with placed(Runtime(device="cuda")) as placement:
        assert placement.device.index == 1


@pytest.mark.parametrize("own", ["ieee", "tf32"])
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_a_precision_sets_products_and_cudnn_and_puts_them_back(machine, request, precision, own):
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = own
    with pytest.raises(KeyboardInterrupt), placed(Runtime(precision=precision)):
        assert {matmul.fp32_precision, cudnn.rnn.fp32_precision} == {
            "tf32" if precision == "tf32" else "ieee"
        }
        assert torch.is_autocast_enabled("cuda") == (precision == "bfloat16")
        assert torch.get_autocast_dtype("cuda") == torch.bfloat16
        raise KeyboardInterrupt
    assert matmul.fp32_precision == own and cudnn.allow_tf32 and not torch.is_autocast_enabled("cuda")


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_an_old_card_has_only_float32(machine, monkeypatch, precision):
    cards.install(monkeypatch, capability=(7, 5))
    with pytest.raises(BackendError, match=rf"{precision} needs .* has 7\.5"), placed(Runtime(), precision):
        pass
    with placed(Runtime(precision="float32"), precision) as placement:
        assert placement.precision == "float32"
