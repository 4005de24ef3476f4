"""A step with its arguments, its plain loop, and the comparison of `Scan` with that loop."""

import math
import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from rnnlg_cuda import nn
from rnnlg_cuda.ops.backends import warn_once
from rnnlg_cuda.scan.trees import tensors_in

TOLERANCE = 5e-4  # of the error's norm over the result's, for each tensor
FOLDERS = re.compile(r"[^\s(]*/(?=\w+\.py:)")  # of a file that a refusal names, which results leave out
Draws = list[tuple[Tensor, Tensor]]  # for each call of `multinomial` in a step: (T,N,V) odds, (T,N) choices


class Sizes(NamedTuple):
    T: int = 50
    B: int = 16
    H: int = 64


@dataclass
class Problem:
    cell: Callable[..., Any]
    x: Any  # a tensor (T,B,·), or a tuple of them
    state: Any
    context: tuple[Any, ...] = ()
    weights: Any = None  # a module or a list of tensors; by default the cell
    returns_output: bool = True  # beside its state; otherwise the state's first tensor is the output
    draws: Callable[[Any], Draws] | None = None  # reads them from the output

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.x, self.state, *self.context

    def learnt(self) -> list[Tensor]:
        owner = self.cell if self.weights is None else self.weights
        weights: Any = owner.parameters() if isinstance(owner, torch.nn.Module) else owner
        return [t for t in (*tensors_in(self.arguments), *weights) if t.requires_grad]

    def loop(self) -> tuple[Any, Any]:
        """As a person writes it. It shares no code with the loop that `Scan` falls back on."""
        state, outputs = self.state, []
        for x in self.x.unbind() if isinstance(self.x, Tensor) else zip(*self.x, strict=True):
            if self.returns_output:
                output, state = self.cell(x, state, *self.context)
            else:
                state = self.cell(x, state, *self.context)
                output = state if isinstance(state, Tensor) else state[0]
            outputs.append(output)
        return tree_map(lambda *steps: torch.stack(steps), *outputs), state


def randn(*shape: int, scale: float = 1) -> Tensor:
    return (scale * torch.randn(shape)).requires_grad_()


def zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, requires_grad=True)


class Backward:
    """Sends fixed random gradients back from the output and the last state."""

    def __init__(self, problem: Problem) -> None:
        self.learnt = problem.learnt()
        self.seeds: list[Tensor] = []

    def __call__(self, results: tuple[Any, Any]) -> list[Tensor]:
        """The results' tensors, and then the gradients."""
        tensors = tensors_in(results)
        if not self.seeds:
            generator = torch.Generator().manual_seed(0)
            self.seeds = [torch.randn(t.shape, generator=generator) for t in tensors]
        ends = [t for t in tensors if t.requires_grad]
        seeds = [seed for t, seed in zip(tensors, self.seeds, strict=True) if t.requires_grad]
        return [*tensors, *torch.autograd.grad(ends, self.learnt, seeds, materialize_grads=True)]


class Outcome(NamedTuple):
    refusal: str | None  # why the loop ran in a kernel's place
    error: float  # the largest among values and gradients


def _held_fixed(draws: Draws) -> AbstractContextManager[Any]:
    """Makes `multinomial` repeat these draws, having checked that they are as likely as such draws are."""
    for odds, chosen in draws:
        surprise = -odds.detach().log()
        mean = (odds * surprise).sum(-1)
        variance = (odds * surprise**2).sum(-1) - mean**2
        excess = surprise.gather(-1, chosen[..., None]).sum() - mean.sum()
        if excess.abs() > 4 * variance.sum().sqrt():
            raise AssertionError("the draws do not follow their distribution")
    in_order = [chosen[t, :, None] for t in range(len(draws[0][1])) for _, chosen in draws]
    return mock.patch.object(torch, "multinomial", side_effect=in_order)


def _error(found: Tensor, expected: Tensor) -> float:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if not expected.is_floating_point():
        return 0 if torch.equal(found, expected) else math.inf
    # A gradient that is zero in theory, such as that of a bias before a softmax, is all rounding.
    error = (found - expected).detach().norm() / expected.detach().norm().clamp(min=0.1)
    return float(error.nan_to_num(math.inf))


def _scanned(problem: Problem) -> tuple[tuple[Any, Any], str | None]:
    """The results under the default back end, and why the loop ran, if it did."""
    layer = nn.Scan(problem.cell)
    explanation = layer.explain(*problem.arguments)
    warn_once.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = layer(*problem.arguments)
    for text in (explanation, *(str(warning.message) for warning in caught)):
        if cause := text.partition("Python loop, ")[2]:
            return results, FOLDERS.sub("", cause.removeprefix("because "))
    return results, None


def compare(build: Callable[[Sizes], Problem], sizes: Sizes) -> Outcome:
    """Each side has a problem of its own, since a step may change its module."""
    ours, theirs = built(build, sizes), built(build, sizes)
    results, refusal = _scanned(ours)
    found = Backward(ours)(results)
    with _held_fixed(ours.draws(results[0])) if ours.draws else nullcontext():
        expected = Backward(theirs)(theirs.loop())
    return Outcome(refusal, max(_error(*pair) for pair in zip(found, expected, strict=True)))


def built(build: Callable[[Sizes], Problem], sizes: Sizes) -> Problem:
    torch.manual_seed(0)
    return build(sizes)
