"""Other people's steps through `Scan`, against their plain loops, forward and backward.

A step whose package is not installed is left out.
"""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import torch

from bench.kernels.scan import LOOP, ROUNDS
from bench.measure import OURS, Case, Planned
from bench.steps.catalogue import STEPS
from bench.steps.problem import TOLERANCE, Backward, Problem, Sizes, built, compare
from rnnlg_cuda import nn

WORK, TRAINING = "other people's steps", "training a spiking network"


def case(device: torch.device, name: str) -> Case:
    step = STEPS[name]
    outcome, problem = compare(step.build, Sizes()), built(step.build, Sizes())
    layer, backward = nn.Scan(problem.cell), Backward(problem)
    runs = {OURS: lambda: backward(layer(*problem.arguments)), LOOP: lambda: backward(problem.loop())}
    notes = outcome._asdict() | {"version": version(step.source) if step.module else None}
    # These two runs share a module and draw their own numbers, so `compare` has judged for them.
    return Case(
        WORK,
        {"step": name},
        runs,
        agree=lambda *_: outcome.error <= TOLERANCE,
        memory=False,
        rounds=ROUNDS,
        notes=notes,
    )


def training_case(device: torch.device) -> Case:
    """The whole of examples/spiking_network.py, with its data and its optimiser."""
    from examples.spiking_network import train

    losses: dict[str, float] = {}

    def looped(network: Any) -> Any:
        return lambda x, state: Problem(network, x, state).loop()

    def run(name: str, over_time: Any) -> float:
        losses[name], _ = train(over_time)
        return losses[name]

    runs: dict[str, Any] = {OURS: partial(run, OURS, nn.Scan), LOOP: partial(run, LOOP, looped)}
    train(nn.Scan, updates=1)  # puts the compiled code on disk
    # Rounding moves a spike now and then, and from there on the runs drift apart. The loss starts at 2.3.
    return Case(
        TRAINING,
        {},
        runs,
        agree=lambda a, b: abs(a - b) <= 0.02,
        memory=False,
        once=True,
        notes={"loss": losses.copy},
    )


def cases(device: torch.device) -> Iterator[Planned]:
    if device.type != "cpu":
        return
    yield from (partial(case, device, name) for name, step in STEPS.items() if step.is_installed)
    if find_spec("snntorch"):
        yield partial(training_case, device)
