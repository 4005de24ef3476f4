"""Why the GPU back end cannot run, in words that say what to do."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from rnnlg_cuda import BackendError
from rnnlg_cuda.kernels import gpu


@pytest.fixture
def modules(monkeypatch):
    """A machine on which everything is in order."""
    cupy = SimpleNamespace(
        __version__="14.2.0", cuda=SimpleNamespace(nvrtc=SimpleNamespace(getVersion=tuple))
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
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
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 5))
    assert "8.0 or later, and cuda:0 has 7.5" in gpu.problem.__wrapped__()


def test_an_old_card_beside_a_new_one_is_refused_alone(modules, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(6, 1), (9, 0)].__getitem__)
    assert gpu.problem.__wrapped__() is None
    assert gpu.on_card(SimpleNamespace(get_device=lambda: 1)).idx == 1
    with pytest.raises(BackendError, match=r"cuda:0 has 6\.1"):
        gpu.on_card(SimpleNamespace(get_device=lambda: 0))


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
