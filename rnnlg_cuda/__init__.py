"""Fused kernels for recurrent text generators, and the generators built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rnnlg_cuda.errors import BackendError, BatchError, ExportError, InputError

if TYPE_CHECKING:
    from rnnlg_cuda import cells, decoding, nn, ops
    from rnnlg_cuda.exporting.files import export
    from rnnlg_cuda.generator import Generator
    from rnnlg_cuda.nn.swap import freeze, fuse, unfuse

__version__ = "0.2.0"
__all__ = [
    "BackendError",
    "BatchError",
    "ExportError",
    "Generator",
    "InputError",
    "cells",
    "decoding",
    "export",
    "freeze",
    "fuse",
    "nn",
    "ops",
    "unfuse",
]

_HOMES = {
    "export": "exporting.files",
    "Generator": "generator",
    "freeze": "nn.swap",
    "fuse": "nn.swap",
    "unfuse": "nn.swap",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `rnnlg_cuda.text` and `--help` do not wait for torch.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
