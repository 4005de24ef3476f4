"""The forward and backward launchers of a differentiable operation, which share one C++ entry point.

Its `Call` struct holds the operation's integers, whether this is the backward pass, the inputs, the
workspace, the outputs (or their gradients), and the inputs' gradients.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call

HEADER = 16  # a workspace opens with a line of notes; see Workspace in runtime.h


def padded(size: int) -> int:
    """`size` in whole cache lines, as in runtime.h."""
    return (size + 15) // 16 * 16


def records(count: int, *widths: int) -> int:
    """Workspace words for arrays of `count` rows, each at most a line wider than its padded width."""
    return HEADER + count * sum(padded(width) + 16 for width in widths)


def launchers(
    signature: ModuleType, integers: Callable[[Any, Any], tuple[int, ...]]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    name = signature.__name__.rpartition(".")[2]
    no_gradients = [None] * len(signature.Inputs._fields)

    def forward(inputs: Any, options: Any, workspace: Tensor | None) -> Any:
        outputs = signature.empty_outputs(inputs, options)
        call(name, (*integers(inputs, options), False), *inputs, workspace, *outputs, *no_gradients)
        return outputs

    def backward(inputs: Any, options: Any, workspace: Tensor, grads: Any, needs: Any) -> Any:
        if all(grad is None for grad in grads):
            return signature.Inputs(
                *[torch.zeros_like(t) if n else None for t, n in zip(inputs, needs, strict=True)]
            )
        found = [torch.empty_like(t) if need else None for t, need in zip(inputs, needs, strict=True)]
        call(name, (*integers(inputs, options), True), *inputs, workspace, *grads, *found)
        return signature.Inputs(*found)

    return forward, backward
