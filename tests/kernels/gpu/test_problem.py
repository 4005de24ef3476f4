"""Why the GPU back end cannot run, in words that say what to do."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from rnnlg_cuda import BackendError
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.ops import backends


@pytest.fixture
def modules(monkeypatch):
    """A machine on which everything is in order."""
    cupy = SimpleNamespace(
        __version__="14.2.0", cuda=SimpleNamespace(nvrtc=SimpleNamespace(getVersion=tuple))
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    finder = SimpleNamespace(find_nvidia_header_directory={"cudart": "include"}.get)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", finder)
    monkeypatch.setitem(sys.modules, "triton", mock.Mock(__version__="3.6.0"))
    monkeypatch.setattr(gpu, "card_problem", gpu.card_problem.__wrapped__)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 0))
    assert gpu.problem.__wrapped__() is None
    return sys.modules


@pytest.mark.parametrize("name", ["CuPy", "Triton"])
def test_a_missing_package_names_the_extra(modules, name):
    modules[name.lower()] = None
    assert gpu.problem.__wrapped__() == f"{name} cannot be imported; run pip install 'rnnlg-cuda[cuda12]'"


def test_an_old_package(modules):
    modules["cupy"].__version__ = "13.6.0"
    assert "CuPy 13.6.0 is too old" in gpu.problem.__wrapped__()


def test_an_old_card(modules, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 0))
    assert "7.5 or later, and cuda:0 has 7.0" in gpu.problem.__wrapped__()


def test_an_old_card_beside_a_new_one_is_refused_alone(modules, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(6, 1), (9, 0)].__getitem__)
    assert gpu.problem.__wrapped__() is None
    monkeypatch.setattr(gpu, "problem", lambda: None)
    assert backends.operand_dtype("fused", torch.device("cuda:1"), torch.float32) == torch.float32
    with pytest.raises(BackendError, match=r"cuda:0 has 6\.1"):
        backends.operand_dtype("fused", torch.device("cuda:0"), torch.float32)
    with pytest.warns(RuntimeWarning, match=r"cuda:0 has 6\.1"):
        assert backends.operand_dtype("auto", torch.device("cuda:0"), torch.float32).startswith(
            "the kernels need"
        )


@pytest.mark.parametrize(("card", "operand"), [((7, 5), torch.float32), ((8, 0), torch.float16)])
def test_a_turing_card_computes_in_float32(modules, monkeypatch, card, operand):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: card)
    monkeypatch.setattr(gpu, "problem", gpu.problem.__wrapped__)
    monkeypatch.setattr(gpu, "half_precision", gpu.half_precision.__wrapped__)
    assert backends.operand_dtype("fused", torch.device("cuda:0"), torch.float16) == operand


def test_missing_headers_name_the_extra(modules):
    modules["cuda.pathfinder"].find_nvidia_header_directory = lambda name: None
    assert "runtime's headers; run pip install 'rnnlg-cuda[cuda12]'" in gpu.problem.__wrapped__()


@pytest.mark.parametrize(
    "error", [RuntimeError("Failed to find C compiler"), subprocess.CalledProcessError(1, "gcc")], ids=repr
)
def test_triton_cannot_build_its_launcher(modules, error):
    type(modules["triton"].runtime.driver).active = mock.PropertyMock(side_effect=error)
    assert "needs a C compiler" in gpu.problem.__wrapped__()


def test_a_missing_compiler(modules):
    def fail():
        raise RuntimeError("no libnvrtc.so\nand a long story")

    modules["cupy"].cuda.nvrtc.getVersion = fail
    assert "cannot load NVRTC (no libnvrtc.so);" in gpu.problem.__wrapped__()


def test_importing_the_package_imports_neither_compiler():
    code = "import sys, rnnlg_cuda.kernels.gpu; print({'cupy', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
