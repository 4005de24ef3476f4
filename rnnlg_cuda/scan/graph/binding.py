"""From a step to its graph, which is then compared with the step itself."""

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu.trials import in_new_thread
from rnnlg_cuda.scan import stages
from rnnlg_cuda.scan.execution.inputs import Inputs, shaped
from rnnlg_cuda.scan.frontend.record import DRAWS, Recording, gradients, record
from rnnlg_cuda.scan.frontend.step import HALVES, PROBES, Step
from rnnlg_cuda.scan.frontend.template import template
from rnnlg_cuda.scan.graph.interpret import interpret
from rnnlg_cuda.scan.graph.lower import Lowered, lower
from rnnlg_cuda.scan.graph.verify import Malformed, verify_graph
from rnnlg_cuda.scan.loop import Order


def bind(step: Step) -> Lowered:
    """In a thread of its own, which has none of the caller's modes."""
    return in_new_thread(lambda: _bind(step), torch.device("cpu"))


def _bind(step: Step) -> Lowered:
    first = record(step, 0, backward=True)
    merged = template(step, first, record(step, 1))
    stages.show("ATen's operations", stages.operations(merged))
    lowered = lower(merged)
    stages.show("The graph of one row", stages.nodes(lowered.graph))
    verify_graph([*lowered.graph.outputs, *lowered.graph.ends])
    if first.gradients is not None:
        _compare(step, lowered, first, first.gradients)
    return lowered


def _compare(step: Step, lowered: Lowered, real: Recording, expected: dict[int, Tensor]) -> None:
    """On made-up numbers. Nothing is decided by it: it is a net under the rules, for a form of an operation
    that one of them takes for another."""
    graph, sizes = lowered.graph, PROBES[0]
    tensors = [
        t.detach().requires_grad_(i in expected) for i, t in enumerate(real.values[: len(step.shapes)])
    ]
    drawn = {o.results[0]: real.values[o.results[0]][None] for o in real.operations if o.op in DRAWS}
    numbers = [[number.marker(0)] if number.stepping else number.marker(0) for number in step.numbers]
    sequences = [t[None] if i < step.xs else t for i, t in enumerate(tensors)]
    inputs = Inputs(lowered)
    made = inputs(sequences, numbers, sizes, Order(1), drawn)
    state = inputs.state(tensors)
    given = {
        x: shaped(x, t, sizes, len(state[0]))
        for x, t in (*made.items(), *zip(graph.state, state, strict=True))
    }
    results = [real.values[number] for number in (*real.outputs[: graph.own], *real.ends)]
    ends = interpret(
        [*graph.outputs[: graph.own], *graph.ends], given, sizes, torch.zeros((), dtype=torch.float32)
    )
    found = [a[0].expand(len(b), *a.shape[2:]).reshape(b.shape) for a, b in zip(ends, results, strict=False)]
    tolerance = 0.05 if any(value.dtype in HALVES for value in real.values) else 1e-3
    if not all(_close(a, b, tolerance) for a, b in zip(found, results, strict=True)):
        raise Malformed("a graph that disagrees with PyTorch")
    for number, ours in gradients(found, tensors).items():
        if not _near(ours, expected[number], 10 * tolerance):
            raise Malformed("a graph whose gradients disagree with PyTorch's")


def _close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """One value in a hundred may differ, as rounding can take it across a threshold."""
    found, expected = found.detach().double(), expected.double()
    scale = float(expected.nan_to_num(0, 0, 0).abs().mean())
    far = ~torch.isclose(found, expected, rtol=tolerance, atol=tolerance * scale / 10 + 1e-5, equal_nan=True)
    return int(far.sum()) <= far.numel() // 100


def _near(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    ours, theirs = found.to(torch.complex128), expected.to(torch.complex128)
    finite = ours.isfinite() & theirs.isfinite()
    return bool((ours - theirs)[finite].norm() <= tolerance * theirs[finite].norm() + 1e-3)
