"""Turns the runtime flags into a device, a dtype and a back end."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from rnnlg_cuda import BackendError, InputError
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.ops import backends
from train.console import notice
from train.recipe import Runtime


@dataclass(frozen=True)
class Placement:
    backend: str  # cpu, cuda, eager or reference
    device: torch.device
    graphs: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.backend == "reference" else torch.float32


def _device(runtime: Runtime) -> torch.device:
    name = runtime.device or ("cuda" if torch.cuda.is_available() and not runtime.reference else "cpu")
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if kind == "cuda" and runtime.reference:
        raise InputError("the NumPy reference runs on the CPU only")
    if kind == "cuda" and number >= torch.cuda.device_count():
        raise InputError(f"there is no device cuda:{number}: PyTorch sees {torch.cuda.device_count()} GPUs")
    return torch.device(kind, number) if kind == "cuda" else torch.device(kind)


def _card_problem(device: torch.device) -> str | None:
    return gpu.card_problem(device.index) if device.type == "cuda" else None


@contextmanager
def placed(runtime: Runtime) -> Iterator[Placement]:
    device = _device(runtime)
    backend = "reference" if runtime.reference else "eager" if runtime.no_fused else device.type
    if backend == device.type and (cause := backends.problem(device.type) or _card_problem(device)):
        if runtime.fused:
            raise BackendError(f"no fused kernels: {cause}")
        notice(f"using plain PyTorch, not fused kernels: {cause}")
        backend = "eager"
    with backends.use_backend("fused" if backend == device.type else "eager"):
        yield Placement(backend, device, graphs=backend == "cuda" and not runtime.no_graphs)
