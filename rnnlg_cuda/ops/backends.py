"""Chooses between the fused kernels and plain PyTorch."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal, get_args

import torch

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.ops import modes

Mode = Literal["auto", "fused", "eager"]

CPU_PACKAGE = "rnnlg_cuda.kernels.cpu"
PACKAGES = {"cpu": CPU_PACKAGE, "cuda": "rnnlg_cuda.kernels.gpu"}
FUSED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

mode: Mode = "auto"
_open_blocks: dict[object, Mode] = {}  # of `use_backend`, in the order in which they were entered
_blocks_lock = threading.Lock()


@contextmanager
def use_backend(choice: Mode) -> Iterator[None]:
    """Sets, for the whole process, how operations run inside the `with` block.

    "auto" (the default) uses fused kernels where they work, and warns once where they should and
    do not. "fused" always uses this project's kernels, or raises `BackendError` with the cause.
    "eager" is plain PyTorch.

    Where threads' blocks overlap, the one entered last holds for as long as it is open.
    """
    global mode
    if choice not in get_args(Mode):
        raise ValueError(f"the back end must be one of {get_args(Mode)}, not {choice!r}")
    if torch.compiler.is_dynamo_compiling():  # it cannot trace a lock, and the block ends within its trace
        previous, mode = mode, choice
        try:
            yield
        finally:
            mode = previous
        return
    block = object()
    with _blocks_lock:
        mode = _open_blocks[block] = choice
    try:
        yield
    finally:
        with _blocks_lock:
            del _open_blocks[block]
            mode = next(reversed(_open_blocks.values()), "auto")


@cache
def _load(name: str) -> ModuleType:
    return import_module(name)


def package(device_type: str) -> ModuleType:
    return _load(PACKAGES[device_type])


def launcher(device_type: str, operation: str) -> ModuleType:
    return _load(f"{PACKAGES[device_type]}.{operation}")


def problem(device_type: str) -> str | None:
    """Why this kind of device has no fused kernels, or None if it has."""
    if device_type not in PACKAGES:
        return f"there are none for {device_type} devices"
    return _load(PACKAGES[device_type]).problem()


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def fused_operand_dtype(choice: Mode, device: torch.device, dtype: torch.dtype) -> torch.dtype | None:
    """The dtype in which the kernels take operands of `dtype`, or None to use plain PyTorch."""
    if choice == "eager":
        return None
    device_type = device.type
    cause = problem(device_type) if dtype in FUSED_DTYPES else f"there are none for {dtype}"
    if cause is None and (cause := package(device_type).device_problem(device)) is None:
        return (
            dtype if dtype == torch.float32 or package(device_type).half_precision(device) else torch.float32
        )
    if choice == "fused":
        raise BackendError(f"no fused kernels: {cause}")
    if device_type in PACKAGES and dtype in FUSED_DTYPES:
        warn_once(f"using plain PyTorch, not fused kernels: {cause}")
    return None


# All that `torch.compiler.assume_constant_result` does, without its second-long import of Dynamo.
fused_operand_dtype._dynamo_marked_constant = True  # type: ignore[attr-defined]


def cpu_kernels_run() -> bool:
    """Says nothing of a problem: `fused_operand_dtype` does."""
    return mode != "eager" and PACKAGES["cpu"] == CPU_PACKAGE and problem("cpu") is None


def has_cpu_kernels(tensor: torch.Tensor) -> bool:
    """For the helpers that have a kernel on the CPU only, where torch's own are slow, and no gradient."""
    if not tensor.is_cpu or tensor.dtype != torch.float32 or torch.compiler.is_compiling():
        return False
    if PACKAGES["cpu"] != CPU_PACKAGE or modes.unserved((tensor,)):
        return False
    return fused_operand_dtype(mode, tensor.device, tensor.dtype) is not None
