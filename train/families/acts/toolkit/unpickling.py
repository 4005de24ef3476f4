"""Reads a Python 2 pickle that holds only NumPy arrays, scalars and plain containers.

Nothing that a file names is imported or called. Even NumPy's constructors are replaced by stand-ins,
since the real ones accept object arrays, and with them further pickles.
"""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rnnlg_cuda import InputError
from train.readers.files import read_bytes


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if code not in ("f4", "f8", "i4", "i8"):
            raise pickle.UnpicklingError(f"it holds an array of the type {code!r}")
        self.code, self.order = code, "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"

    def read(self, data: str | bytes) -> np.ndarray:
        return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, self.order + self.code)


class SavedArray:
    def __init__(self, *_: Any) -> None:
        self.value = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.value = _Dtype.read(dtype, data).reshape(shape, order="F" if fortran else "C")


def _scalar(dtype: _Dtype, data: str | bytes) -> float:
    return _Dtype.read(dtype, data).item()


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): SavedArray,
    ("numpy.core.multiarray", "_reconstruct"): SavedArray,
    ("numpy.core.multiarray", "scalar"): _scalar,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.replace("._core", ".core"), name))
        if stand_in is None:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only arrays and numbers are allowed"
            )
        # A fresh wrapper, so that a file cannot set attributes on the stand-in itself.
        return lambda *arguments: stand_in(*arguments)


def read_pickle(path: Path) -> Any:
    data = read_bytes(path)
    if data.startswith(b"("):  # the text protocol, which Windows saves with its own line ends
        data = data.replace(b"\r\n", b"\n")
    try:
        return _Unpickler(io.BytesIO(data), encoding="latin1").load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path}: truncated, or not a model saved by the RNNLG toolkit ({error})") from None
