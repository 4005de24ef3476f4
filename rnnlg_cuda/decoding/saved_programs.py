"""Keeps the programs of this project's own steps in the cache folder, so that a new process traces nothing.

They are pickles. The folder already holds the libraries that are loaded, so it is trusted no further.
"""

import hashlib
import io
import operator
import pickle
import tempfile
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from rnnlg_cuda.decoding.program import Program
from rnnlg_cuda.kernels.cache import folder

LIBRARY = Path(__file__).parents[1]


@cache
def _version() -> bytes:
    """Of all the code that a program is made from."""
    files = {*LIBRARY.rglob("*.py"), *(LIBRARY / "kernels" / "signatures").glob("*.py")}
    return hashlib.sha256(
        b"".join([torch.__version__.encode(), *map(Path.read_bytes, sorted(files))])
    ).digest()


def _path(key: Hashable) -> Path:
    return folder() / f"step-{hashlib.sha256(_version() + repr(key).encode()).hexdigest()[:32]}.pickle"


def _operation(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_operation = type(value) is type(torch.ops.aten.add.Tensor)
        return (_operation, (str(value),)) if is_operation else NotImplemented


def load(key: Hashable) -> Program | None:
    """None if there is none, or if the file is damaged."""
    with suppress(OSError):
        content = _path(key).read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return pickle.loads(content[32:])
    return None


def save(key: Hashable, program: Program) -> None:
    """A program that cannot be pickled, or a folder that cannot be written, only costs a trace next time."""
    with suppress(OSError, pickle.PicklingError, TypeError, AttributeError, RecursionError):
        _Pickler(buffer := io.BytesIO()).dump(program)
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            (written := Path(scratch, "step")).write_bytes(
                hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue()
            )
            written.replace(_path(key))
