"""Runs the timer, and starts it again without the culprit whenever a crash or a hang ends it."""

import json
import time
from dataclasses import asdict, replace

from bench.gpu import headlines, planted, timer
from bench.gpu.part import Part
from bench.gpu.processes import Job, python, run_jobs
from bench.gpu.timer import BLAME, CEILINGS, STEPS, Step
from bench.measure import OURS
from rnnlg_cuda.core.run_format import read_json


def run_headlines(part: Part) -> None:
    rates, dependent_step = CEILINGS
    faults = list(planted.FAULTS) if part.rehearsing else []
    _run(part, [Step(name) for name in (rates, *faults, *headlines.ranked()[0], dependent_step)])


def run_others(part: Part) -> None:
    """`torch.compile` comes last: on a new machine, one case of it takes as long as a dozen of the others."""
    first, others = headlines.ranked()
    _run(part, [*map(Step, (*CEILINGS, *others)), *(Step(name, compiled=True) for name in (*first, *others))])


def _run(part: Part, steps: list[Step]) -> None:
    left = part.to_do(step.name for step in steps)
    steps = [step for step in steps if step.name in left]
    command = python(timer.__name__, part.name, part.device, part.results.folder, part.scratch)
    while steps and time.monotonic() < part.deadline:
        (part.scratch / STEPS).write_text(json.dumps([asdict(step) for step in steps]), "utf-8")
        (part.scratch / BLAME).unlink(missing_ok=True)
        for outcome in run_jobs([Job("the timer", command)], part.deadline):
            if outcome.status == "passed":
                part.log(outcome)
                return
            if not (part.scratch / BLAME).exists():  # it cannot even start
                part.record(outcome)
                return
            blame = read_json(part.scratch / BLAME)
            step, *later = steps[blame["place"] :]
            contender = blame["contender"]
            part.record(outcome._replace(name=f"{step.name}: {contender}" if contender else step.name))
            steps = _after(step, contender, later)


def _after(step: Step, contender: str | None, later: list[Step]) -> list[Step]:
    """What is left to do, once `contender` has ended the process in `step`."""
    if contender is None:
        return later
    again = replace(step, without=[*step.without, contender])
    if contender != OURS:
        return [again, *later]
    # Cases of the same function may well end it too. Their peers keep their turn, and ours waits for the end.
    function = step.case.split()[0]
    suspects = [one for one in later if one.case.split()[0] == function and not one.put_off]
    peers_only = [replace(one, without=[OURS], put_off=True) if one in suspects else one for one in later]
    return [again, *peers_only, *(replace(one, put_off=True) for one in suspects)]
