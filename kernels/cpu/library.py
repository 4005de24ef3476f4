"""Calls into the compiled library.

Every entry point takes one block of 64-bit words: the thread count, then integers and addresses in the
order of its C++ `Call` struct, whose size it checks.
"""

import ctypes
from array import array
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.kernels.cpu.build import build


@cache
def _library() -> ctypes.CDLL | str:
    try:
        return ctypes.CDLL(str(build()))
    except (BackendError, OSError) as error:
        return str(error)


def problem() -> str | None:
    library = _library()
    return library if isinstance(library, str) else None


@cache
def _entry(name: str) -> Callable[["array[int]"], int]:
    library = _library()
    if isinstance(library, str):
        raise BackendError(library)
    function = library[f"rnnlg_{name}"]
    function.argtypes = ctypes.c_void_p, ctypes.c_int64
    return lambda words: function(*words.buffer_info())


def call(name: str, integers: tuple[int, ...], *tensors: Tensor | None) -> None:
    words = array(
        "q", [torch.get_num_threads(), *integers, *[0 if t is None else t.data_ptr() for t in tensors]]
    )
    status = _entry(name)(words)
    if status == 1:
        raise MemoryError(f"{name} could not allocate its scratch memory")
    if status:
        raise RuntimeError(f"{name} was called with the wrong number of arguments")


def scratch_peak() -> int:
    """The most bytes, outside torch's allocator, that a kernel has used since this was last asked."""
    peak = torch.zeros((), dtype=torch.int64)
    call("scratch_peak", (), peak)
    return int(peak)
