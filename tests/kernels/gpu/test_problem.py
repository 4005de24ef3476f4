"""Why the GPU back end cannot run, in words that say what to do."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from rnnlg_cuda.kernels import gpu


@pytest.fixture
def modules(monkeypatch):
    """A machine on which everything is in order."""
    cupy = SimpleNamespace(
        __version__="14.2.0", cuda=SimpleNamespace(nvrtc=SimpleNamespace(getVersion=tuple))
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.6.0"))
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
    assert "8.0 or later, and this GPU has 7.5" in gpu.problem.__wrapped__()


def test_a_missing_compiler(modules):
    def fail():
        raise RuntimeError("no libnvrtc.so\nand a long story")

    modules["cupy"].cuda.nvrtc.getVersion = fail
    assert "cannot load NVRTC (no libnvrtc.so);" in gpu.problem.__wrapped__()


def test_importing_the_package_imports_neither_compiler():
    code = "import sys, rnnlg_cuda.kernels.gpu; print({'cupy', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
