"""`python -m train sclstm --fused`: on the demo, and on the restaurant corpus where `$RNNLG_DATA` is set."""

import os
import statistics
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.gpu.part import Part
from bench.gpu.processes import Job, python
from rnnlg_cuda.core.run_format import read_json
from train.engine.fitting import make_run
from train.engine.options import Runtime
from train.engine.runs import METRICS
from train.families import interface_of, task_of

MODEL = "sclstm"


def _job(data: str, device: str, out: Path) -> Job:
    name = f"python -m train {MODEL} --fused --data {data}"
    if find_spec("tyro"):
        return Job(name, python("train", MODEL, "--fused", "--data", data, "--device", device, "--out", out))
    # Machines with a card are often offline, and all that this package does here is to read the flags.
    return Job(name, python(__spec__.name, data, device, out))


def _figures(name: str, metrics: dict[str, Any]) -> dict[str, Any]:
    epoch = statistics.median(metrics["epoch_seconds"])
    scores = ", ".join(f"{key} {value:.4g}" for key, value in metrics["test"].items() if type(value) is float)
    brief = f"`{name}`: back end {metrics['backend']}, median epoch {epoch:.3g} s, {scores}"
    return {"metrics": metrics, "brief": brief}


def run(part: Part) -> None:
    corpora = ["demo", "restaurant"] if os.environ.get("RNNLG_DATA") else ["demo"]
    jobs = {part.scratch / data: _job(data, part.device, part.scratch / data) for data in corpora}
    folders = {job.name: folder for folder, job in jobs.items()}
    for outcome in part.run(list(jobs.values())):  # one at a time, since each times its kernels and epochs
        if outcome.status == "passed":
            part.record(outcome, **_figures(outcome.name, read_json(folders[outcome.name] / METRICS)))
        else:
            part.record(outcome)


def main(data: str, device: str, out: str) -> None:
    defaults = interface_of(MODEL).commands[MODEL].options()
    recipe, runtime = replace(defaults.recipe, data=data), Runtime(fused=True, device=device)
    make_run(task_of(MODEL), MODEL, replace(defaults, recipe=recipe, runtime=runtime, out=Path(out)))


if __name__ == "__main__":
    main(*sys.argv[1:])
