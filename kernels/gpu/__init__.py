"""The back end for NVIDIA GPUs. Each module does an operation's large matrix products and picks its kernel.

`docs/gpu.md` says which kernel runs when. Importing this package needs neither CuPy nor Triton.
"""

from functools import cache
from importlib import import_module

import torch

HALF_PRECISION = True
OLDEST_CARD = (8, 0)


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
    capability = max(torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count()))
    if capability < OLDEST_CARD:
        return "the kernels need compute capability 8.0 or later, and this GPU has {}.{}".format(*capability)
    try:
        import_module("cupy").cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC ({str(error).partition(chr(10))[0]}); run {install}"
    return None
