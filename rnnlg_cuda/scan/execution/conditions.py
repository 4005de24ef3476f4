"""Runs a kernel whose step tests tensors, and so may depend on the whole batch.

The kernel is told which path to take at each step, and gives each row's part of every condition. If those
show that the loop would have taken another path, it runs again with that one. Each run is right for at least
one step more than the last, and a shortcut or a special case settles in two.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.scan import loop
from rnnlg_cuda.scan.graph.interpret import interpret
from rnnlg_cuda.scan.graph.nodes import BOOL
from rnnlg_cuda.scan.kernel import Kernel
from rnnlg_cuda.scan.refusal import Refusal
from rnnlg_cuda.scan.sizes import Values, concrete

MOST_RUNS = 4
Run = Callable[[list[Tensor]], Sequence[Tensor] | str]  # from the path at each step, if there are several


def settled(
    kernel: Kernel, run: Run, sizes: Values, order: loop.Order, like: Tensor
) -> Sequence[Tensor] | str:
    """The results, less the conditions' parts; or why the loop has to run."""
    paths, graph = kernel.step.paths, kernel.graph
    own, parts = graph.own, len(graph.outputs)
    path = like.new_zeros(order.T, dtype=torch.int64)
    generator = torch.cuda.default_generators[like.device.index] if like.is_cuda else torch.default_generator
    before = generator.get_state() if len(paths) > 1 else None  # so that each run has the same draws
    for _ in range(MOST_RUNS):
        if before is not None:
            generator.set_state(before)
        try:
            results = run([path] if len(paths) > 1 else [])
        except (IndexError, RuntimeError) as error:  # the work ahead of the loop is done for every path
            if len(paths) == 1 or isinstance(error, BackendError):
                raise
            results = f"one of its branches cannot be prepared for these values: {error}"
        if isinstance(results, str):
            return results
        held = iter(_conditions(kernel, results[own:parts], sizes, order))
        outcomes = [[(test, next(held) == test.holds) for test in tests] for tests in paths]
        ran, path = path, torch.zeros_like(path)
        for number, tests in enumerate(outcomes[1:], 1):
            path = path.masked_fill(
                torch.stack([met for test, met in tests if not test.error]).all(0), number
            )
        if len(paths) == 1 or torch.equal(ran, path):
            break
    else:
        origin = next(test.origin for test in paths[0] if not test.error)
        return str(Refusal("its branch on a tensor keeps changing what follows", "use torch.where", origin))
    for number, tests in enumerate(outcomes):
        for test, met in tests:
            if test.error and not (met | (path != number)).all():
                raise test.error(f"the cell's own check failed ({test.origin.place()})")
    return [*results[:own], *results[parts:]]


def _conditions(kernel: Kernel, parts: Sequence[Tensor], sizes: Values, order: loop.Order) -> list[Tensor]:
    """Whether each holds (T), in the order of the loop's steps."""
    given = {}
    for (x, how), part in zip(kernel.graph.parts.items(), parts, strict=True):
        rows = loop.by_turn(part.detach(), order)
        whole = rows.sum(1) if how == "sum" else rows.amax(1)
        given[x] = (whole != 0 if x.dtype == BOOL else whole).view(order.T, 1, *concrete(x.shape, sizes))
    like = parts[0].new_empty(0, dtype=torch.float32)
    return [
        held.reshape(-1).expand(order.T) for held in interpret(kernel.graph.conditions, given, sizes, like)
    ]
