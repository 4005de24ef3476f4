"""Derivatives that no kernel gives: those of a higher order, and those that PyTorch must see."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.ops.arguments import MaybeTensors


def by_running_again(
    forward: Callable[[list[Any]], MaybeTensors],
    inputs: MaybeTensors,
    grads: MaybeTensors,
    needs: Sequence[bool],
) -> list[Tensor | None]:
    """For a `backward`: the gradients of `inputs`, by autograd through `forward(inputs)`."""
    with torch.enable_grad():
        # Fresh aliases keep one tensor's two roles apart, as when the keys are also the values.
        aliases: list[Any] = [t if t is None else t.view_as(t) for t in inputs]
        outputs: Any = forward(aliases)
    pairs = [
        (y, grad) for y, grad in zip(outputs, grads, strict=True) if grad is not None and y.requires_grad
    ]
    wanted = [t for t, need in zip(aliases, needs, strict=True) if need]
    if not pairs or not wanted:
        return [None] * len(needs)
    ends, seeds = [y for y, _ in pairs], [grad.to(y.dtype) for y, grad in pairs]
    found = iter(
        torch.autograd.grad(ends, wanted, seeds, create_graph=torch.is_grad_enabled(), allow_unused=True)
    )
    return [next(found) if need else None for need in needs]
