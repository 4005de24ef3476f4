"""The back ends, what each can run, and the user's choice between them and plain PyTorch."""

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
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.kernels.cpu import library

Mode = Literal["auto", "fused", "eager"]

CPU_PACKAGE = "rnnlg_cuda.kernels.cpu"
PACKAGES = {"cpu": CPU_PACKAGE, "cuda": "rnnlg_cuda.kernels.gpu"}
FUSED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

mode: Mode = "auto"
_open_blocks: dict[object, Mode] = {}  # of `use_backend`, in the order in which they were entered
_blocks_lock = threading.Lock()
# Of a block that Dynamo is tracing. After each run a compiled function writes to the globals that its trace
# wrote to, so using `mode` there would undo another thread's choice. This one is only ever set back to None.
_traced_mode: Mode | None = None


@contextmanager
def use_backend(choice: Mode) -> Iterator[None]:
    """Sets, for the whole process, how operations run inside the `with` block.

    "auto" (the default) uses fused kernels where they work, and warns once where they should and
    do not. "fused" always uses this project's kernels, or raises `BackendError` with the cause.
    "eager" is plain PyTorch.

    Where threads' blocks overlap, the one entered last holds for as long as it is open.
    """
    global mode, _traced_mode
    if choice not in get_args(Mode):
        raise ValueError(f"the back end must be one of {get_args(Mode)}, not {choice!r}")
    if torch.compiler.is_dynamo_compiling():  # it cannot trace a lock, and the block ends within its trace
        previous, _traced_mode = _traced_mode, choice
        try:
            yield
        finally:
            _traced_mode = previous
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


def current_mode() -> Mode:
    return _traced_mode or mode


@cache
def _load(name: str) -> ModuleType:
    return import_module(name)


def launcher(device_type: str, operation: str) -> ModuleType:
    return _load(f"{PACKAGES[device_type]}.{operation}")


def problem(device_type: str) -> str | None:
    """Why this kind of device has no fused kernels, or None if it has."""
    if device_type not in PACKAGES:
        return f"there are none for {device_type} devices"
    return library.problem() if is_native(device_type) else gpu.problem()


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def operand_dtype(choice: Mode, device: torch.device, dtype: torch.dtype) -> torch.dtype | str:
    """The dtype in which the kernels take operands of `dtype`, or why there are no kernels."""
    cause = problem(device.type) if dtype in FUSED_DTYPES else f"there are none for {dtype}"
    if cause is None and is_native(device.type):
        return torch.float32
    if cause is None and (cause := gpu.device_problem(device)) is None:
        return dtype if dtype == torch.float32 or gpu.half_precision(device) else torch.float32
    if choice == "fused":
        raise BackendError(f"no fused kernels: {cause}")
    if device.type in PACKAGES and dtype in FUSED_DTYPES:
        warn_once(f"using plain PyTorch, not fused kernels: {cause}")
    return cause


# All that `torch.compiler.assume_constant_result` does, without its second-long import of Dynamo.
operand_dtype._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_native(device_type: str) -> bool:
    """Whether its kernels are those of `kernels.cpu`. Tests also run the GPU's on CPU tensors."""
    return PACKAGES.get(device_type) == CPU_PACKAGE
