"""Chooses how a call runs on a GPU: by one of the schedules that pass their check, or as the loop.

The likeliest schedules and the loop are timed on the call's first steps, once for a card and a class of
shape. For a call that goes into a CUDA graph, each is timed in one.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu import choices, half_precision, trials
from rnnlg_cuda.kernels.gpu.scan import TOO_LARGE, ranked
from rnnlg_cuda.kernels.gpu.situations import HALVES, situation_of
from rnnlg_cuda.kernels.signatures.scan import Call
from rnnlg_cuda.ops import backends
from rnnlg_cuda.scan import first_use
from rnnlg_cuda.scan.execution.inputs import Inputs, draw
from rnnlg_cuda.scan.frontend.record import DRAWS
from rnnlg_cuda.scan.frontend.step import Number
from rnnlg_cuda.scan.graph.lower import name_of
from rnnlg_cuda.scan.kernel import Kernel
from rnnlg_cuda.scan.loop import Order
from rnnlg_cuda.scan.sizes import Values, concrete

LOOP = "loop"
MOST_TIMED, TRIAL_STEPS = 2, 31  # with its step -1, a stepped trial is one whole chunk


class _TracedLoop(Inputs):
    """The loop's own operations, as they were traced. Unlike the cell, they run no hooks or other code."""

    def run(self, tensors: Sequence[Tensor], numbers: Sequence[Any], sizes: Values, T: int) -> list[Tensor]:
        template, outputs = self.template, list[Tensor]()
        like, values = tensors[template.state.start], dict(enumerate(tensors))
        fixed = [o for o in template.operations if o.op in ("constant", "scalar") and not o.numbers()]
        values |= self._constants_for(fixed, like)
        steps = [tensors[number].unbind() for number in template.xs]
        for t in range(T):
            values |= {number: x[t] for number, x in enumerate(steps)}
            for operation in template.operations:
                if operation.op in DRAWS:
                    shape = concrete(template.shapes[operation.results[0]] or (), sizes)
                    given = [numbers[a.index] if isinstance(a, Number) else a for a in operation.args]
                    values[operation.results[0]] = draw(operation.op, shape, like, *given)
                elif operation.op not in ("constant", "scalar") or operation.numbers():
                    found = self._replay(operation, values, numbers, sizes, like)
                    values.update(zip(operation.results, found, strict=True))
            outputs += [values[number] for number in template.outputs]
            values |= {old: values[new] for old, new in zip(template.state, template.ends, strict=True)}
        return [*outputs, *(values[number] for number in template.state)]


class _Trials:
    """They run in a thread of their own, on tensors that autograd does not link to the caller's."""

    def __init__(
        self, kernel: Kernel, tensors: Sequence[Tensor], numbers: Any, sizes: Values, call: Call
    ) -> None:
        self.kernel, self.given, self.numbers, self.sizes, self.call = kernel, tensors, numbers, sizes, call
        self.trains = torch.is_grad_enabled() and any([t.requires_grad for t in tensors])  # noqa: C419
        self.goes_by_step = bool(kernel.graph.conditions) or any([isinstance(n, list) for n in numbers])  # noqa: C419
        self.T = call.T if self.goes_by_step else min(call.T, TRIAL_STEPS)

    def has_a_loop(self) -> bool:
        """One that can be timed. Solves wait for the card, which a capture forbids."""
        if backends.mode == "fused" or self.goes_by_step or self.kernel.step.complex:
            return False
        operations = self.kernel.lowered.template.operations
        return not choices.in_a_graph() or not any(
            "linalg" in name_of(o) and "norm" not in name_of(o) for o in operations
        )

    def run(self, name: str) -> None:
        kernel, device = self.kernel, self.call.state[0].device
        cut = [t[: self.T] if i < kernel.step.xs else t for i, t in enumerate(self.given)]
        tensors = [t.detach().requires_grad_(self.trains and t.requires_grad) for t in cut]
        with torch.set_grad_enabled(self.trains):
            if name == LOOP:
                is_narrow = self.call.operand != torch.float32
                with torch.autocast(device.type, self.call.operand if is_narrow else None, is_narrow, False):
                    results: Sequence[Tensor] = self._loop.run(tensors, self.numbers, self.sizes, self.T)
            else:
                call = kernel.call(tensors, self.numbers, self.sizes, Order(self.T), None, self.call.operand)
                results = kernel(call._replace(schedule=name, precision=self.call.precision), self.sizes)
        if ends := [y for y in results if y.requires_grad]:
            learnt = [t for t in tensors if t.requires_grad]
            torch.autograd.grad(ends, learnt, [y.detach() for y in ends], allow_unused=True)

    @cached_property
    def _loop(self) -> _TracedLoop:
        """It keeps its constants on the card, since a capture could not send them."""
        return _TracedLoop(self.kernel.lowered)


def operand_of(kernel: Kernel, tensors: Sequence[Tensor], autocast: torch.dtype | None) -> torch.dtype:
    """That of the loop's products, where the card has them."""
    state = tensors[kernel.step.xs : kernel.step.xs + kernel.step.states]
    dtype = autocast or next((s.dtype for s in state if s.is_floating_point()), torch.float32)
    return dtype if dtype in HALVES and half_precision(state[0].device) else torch.float32


def _checked(kernel: Kernel, call: Call, sizes: Values, names: Sequence[str], count: int) -> list[str] | str:
    """The first `count` that pass, or why there are none."""
    passed, causes = [], []
    for name in names:
        if (cause := first_use.fault(kernel, call._replace(schedule=name), sizes)) is None:
            passed.append(name)
        elif backends.mode == "fused":
            return cause
        else:
            causes.append(cause)
        if len(passed) == count:
            break
    for cause in causes if passed else ():
        backends.warn_once(f"using another schedule, because {cause}")
    return passed or (causes[0] if causes else TOO_LARGE)


def usual(kernel: Kernel, call: Call, sizes: Values) -> Call | str:
    """As `scheduled`, with nothing timed."""
    situation = situation_of(call)
    call = call._replace(precision=situation.precision)
    names = _checked(kernel, call, sizes, ranked(kernel.layout(sizes), situation), 1)
    return names if isinstance(names, str) else call._replace(schedule=names[0])


def scheduled(
    kernel: Kernel, tensors: Sequence[Tensor], numbers: Any, sizes: Values, call: Call
) -> Call | str:
    """The call with its schedule, or why the loop has to run. The other arguments are those that made it."""
    if choices.setting() != "timed" or torch.are_deterministic_algorithms_enabled():
        return usual(kernel, call, sizes)
    layout, situation, device = kernel.layout(sizes), situation_of(call), call.state[0].device
    call = call._replace(precision=situation.precision)
    names = _checked(kernel, call, sizes, ranked(layout, situation), MOST_TIMED)
    if isinstance(names, str):
        return names
    trial = _Trials(kernel, tensors, numbers, sizes, call)
    names += [LOOP] * trial.has_a_loop()
    classes = [
        choices.size_class(max(size, 1)) for size in (min(call.T, TRIAL_STEPS), situation.B, *layout.S)
    ]
    work = f"{kernel.name} as {names} in {situation.precision}, sizes {classes}, training {trial.trains}"
    runs: dict[str, Callable[[], object]] = {name: partial(trial.run, name) for name in names}
    if kernel.lowered.each_step and not trials.capturing(device) and not choices.is_made(work, device):
        with torch.random.fork_rng([device] if device.type == "cuda" else []):  # so that a seed repeats
            choices.fastest(work, device, runs)
    best = choices.fastest(work, device, runs)
    return "that was timed as the faster on this card" if best == LOOP else call._replace(schedule=best)
