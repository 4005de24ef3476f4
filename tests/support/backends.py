"""The back ends that the `backend` fixture walks through."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch

from rnnlg_cuda.ops import use_backend


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    dtypes: tuple = (torch.float32, torch.float16, torch.bfloat16)
    slow: bool = False  # emulated or interpreted: keep problems few and small


PARAMETERS = ["eager", "cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


@contextmanager
def activate(name):
    if name == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with use_backend("eager" if name == "eager" else "fused"):
        yield Backend(name, device="cuda" if name == "gpu" else "cpu")
