"""Builds exported sources into a shared library, and calls it."""

import ctypes
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.exporting.model import Model, Port, Status
from rnnlg_cuda.exporting.source import Sources
from rnnlg_cuda.kernels.cpu import build
from rnnlg_cuda.scan.frontend.step import as_floats


def built(sources: Sources, name: str) -> ctypes.CDLL:
    """Raises a `BackendError`."""
    with tempfile.TemporaryDirectory() as scratch:
        source, linked = Path(scratch, f"{name}.c"), Path(scratch, "library.so")
        source.write_text(sources.source, "ascii")
        source.with_suffix(".h").write_text(sources.header, "ascii")
        build.build_c(source, linked)
        return ctypes.CDLL(str(linked))


def _passed(ports: Sequence[Port], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [as_floats(t).to(port.dtype).contiguous() for port, t in zip(ports, tensors, strict=True)]


class Stream:
    """One state. `fields` reads and writes the members of its struct."""

    def __init__(self, library: ctypes.CDLL, name: str, model: Model, sources: Sources) -> None:
        self.library, self.name, self.model = library, name, model
        members = [
            (member, torch.empty(0, dtype=dtype).numpy().dtype, () if count is None else (count,))
            for member, dtype, count in sources.fields
        ]
        self.fields: Any = np.zeros((), np.dtype(members, align=True))
        self.call("reset")

    def call(self, function: str, *arguments: Any) -> int:
        passed = [ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments]
        return getattr(self.library, f"{self.name}_{function}")(
            ctypes.c_void_p(self.fields.ctypes.data), *passed
        )

    def state(self) -> list[Tensor]:
        return [torch.from_numpy(self.fields[port.name]) for port in self.model.state]

    def context(self, tensors: Sequence[Tensor], lengths: Sequence[int]) -> Status:
        return Status(
            self.call("context", *_passed(self.model.context, tensors), *map(ctypes.c_size_t, lengths))
        )

    def step(self, xs: Sequence[Tensor]) -> tuple[Status, list[Tensor]]:
        model = self.model
        outputs = [torch.zeros(model.count(port.shape), dtype=port.dtype) for port in model.outputs]
        return Status(self.call("step", *_passed(model.xs, xs), *outputs)), outputs
