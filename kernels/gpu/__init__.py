"""The back end for NVIDIA GPUs. Each module does an operation's large matrix products and picks its kernel.

`docs/gpu.md` says which kernel runs when. Importing this package needs neither CuPy nor Triton.
"""

from functools import cache
from importlib import import_module
from subprocess import CalledProcessError

import torch

OLDEST_CARD = (7, 5)
OLDEST_FOR_HALVES = (8, 0)  # before it, the half-precision step kernels spill registers


@cache
def problem() -> str | None:
    if torch.version.cuda is None:
        return "this build of PyTorch has no CUDA"
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA device"
    install = f"pip install 'rnnlg-cuda[cuda{torch.version.cuda.partition('.')[0]}]'"
    for module, name, oldest in (("cupy", "CuPy", (14, 0)), ("triton", "Triton", (3, 6))):
        try:
            version = import_module(module).__version__
        except ImportError:
            return f"{name} cannot be imported; run {install}"
        if tuple(int(part) for part in version.split(".")[:2]) < oldest:
            return f"{name} {version} is too old; run {install}"
    # A small old card for the display must not disable the others.
    if all(card_problem(index) for index in range(torch.cuda.device_count())):
        return card_problem(0)
    try:
        import_module("cupy").cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC ({_first_line(error)}); run {install}"
    # CuPy gives NVRTC their folder even for source that includes none, and raises if there is no such folder.
    if import_module("cuda.pathfinder").find_nvidia_header_directory("cudart") is None:
        return f"CuPy cannot find the CUDA runtime's headers; run {install}"
    try:
        import_module("triton").runtime.driver.active.get_current_device()
    except (AssertionError, CalledProcessError, ImportError, OSError, RuntimeError) as error:
        needs = "a C compiler, Python's headers and libcuda.so.1"
        return f"Triton cannot build its launcher, which needs {needs} ({_first_line(error)})"
    return None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@cache
def card_problem(index: int) -> str | None:
    """Why this card cannot run the kernels. `problem` speaks for the best card."""
    major, minor = torch.cuda.get_device_capability(index)
    if (major, minor) >= OLDEST_CARD:
        return None
    return f"the kernels need compute capability 7.5 or later, and cuda:{index} has {major}.{minor}"


def device_problem(device: torch.device) -> str | None:
    return card_problem(device.index) if device.index is not None else None


@cache
def half_precision(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= OLDEST_FOR_HALVES


def on_card(tensor: torch.Tensor) -> torch.cuda.device:
    """Makes the tensor's card the current one, on which CuPy and Triton launch."""
    return torch.cuda.device(tensor.get_device())
