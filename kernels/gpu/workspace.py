"""Lays out what a forward leaves for its backward in one float32 buffer."""

import math

import torch
from torch import Tensor

from rnnlg_cuda.kernels.signatures import Shape

Section = tuple[Shape, torch.dtype]

# In words. Triton specialises on a pointer's alignment, which therefore must not depend on T or B.
ALIGNMENT = 32


def _words(section: Section) -> int:
    shape, dtype = section
    per_unit = ALIGNMENT * 4 // dtype.itemsize
    return (math.prod(shape) + per_unit - 1) // per_unit * ALIGNMENT


def size(sections: list[Section]) -> int:
    return sum(_words(section) for section in sections)


def carve(workspace: Tensor, sections: list[Section]) -> list[Tensor]:
    views, start = [], int(workspace.storage_offset())
    for section in sections:
        shape, dtype = section
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        typed = workspace if dtype == torch.float32 else workspace.view(dtype)
        views.append(typed.as_strided(shape, strides, start * 4 // dtype.itemsize))
        start += _words(section)
    return views


def allocate(like: Tensor, sections: list[Section]) -> list[Tensor]:
    """For kernels that pass results between launches through these arrays, even in inference."""
    return [like.new_empty(shape, dtype=dtype) for shape, dtype in sections]
