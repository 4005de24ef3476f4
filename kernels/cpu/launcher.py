"""Launches both passes of a differentiable operation, which share one C++ entry point.

Its `Call` struct holds the operation's integers, whether this is the backward pass, the inputs, the
workspace, the outputs (or their gradients), and the inputs' gradients. The operation's module gives
`integers` and `workspace_size`. If its weights can be frozen it gives their `layouts` too, and
their format then comes before the integers.
"""

from array import array
from collections.abc import Sequence
from itertools import compress
from struct import Struct
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, get_num_threads

from rnnlg_cuda.kernels.cpu.library import call, submit

HEADER = 16  # a workspace opens with a line of notes; see Workspace in runtime.h


def padded(size: int) -> int:
    """`size` in whole cache lines, as in runtime.h."""
    return (size + 15) // 16 * 16


def records(count: int, *widths: int) -> int:
    """Workspace words for arrays of `count` rows, each at most a line wider than its padded width."""
    return HEADER + count * sum(padded(width) + 16 for width in widths)


class Launcher:
    """For calls with the sizes and optional tensors of `inputs`. It reads only addresses, not shapes.

    Args:
        outputs: each makes one, or is None. One step's y is its h, and may be left out in that way.
    """

    def __init__(self, module: ModuleType, inputs: Any, options: Any, outputs: Sequence[Any]) -> None:
        self.name, self.integers = module.__name__.rpartition(".")[2], module.integers(inputs, options)
        self.workspace_size = module.workspace_size
        self.layouts = module.layouts(options) if hasattr(module, "layouts") else {}
        self._outputs, self._is_given = outputs, [t is not None for t in inputs]
        made = [place for place, make in enumerate(outputs) if make]
        self._written = [1, *made] if outputs[0] is None else made
        # A small step takes a few microseconds, so forward's words are laid out here, with padding for nulls.
        self._integers = array("q", (*self.integers, False)).tobytes()
        workspace_and_y, gradients = [True, True], [False] * len(inputs)
        is_passed = [*self._is_given, *workspace_and_y, *outputs[1:], *gradients]
        addresses = "".join("q" if passed else "8x" for passed in is_passed)
        self._pack = Struct(f"{2 if self.layouts else 1}q{len(self._integers)}s{addresses}").pack

    def forward(self, inputs: Sequence[Any], options: Any, workspace: Tensor | None, format: int = 0) -> Any:
        outputs = [make and make() for make in self._outputs]
        words = self._pack(
            *((get_num_threads(), format) if self.layouts else (get_num_threads(),)),
            self._integers,
            *map(Tensor.data_ptr, compress(inputs, self._is_given)),
            0 if workspace is None else workspace.data_ptr(),
            *map(Tensor.data_ptr, map(outputs.__getitem__, self._written)),
        )
        submit(self.name, words)
        return outputs

    def backward(self, inputs: Any, options: Any, workspace: Tensor, grads: Any, needs: Any) -> Any:
        if all(grad is None for grad in grads):
            return [torch.zeros_like(t) if need else None for t, need in zip(inputs, needs, strict=True)]
        found = [torch.empty_like(t) if need else None for t, need in zip(inputs, needs, strict=True)]
        integers = (0, *self.integers) if self.layouts else self.integers
        call(self.name, (*integers, True), *inputs, workspace, *grads, *found)
        return found
