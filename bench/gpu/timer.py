"""The process that times cases, one after another. A contender that fails is left out, and spares the rest.

Before each call that might end the process, it notes in a file whom to blame. `timings.py` starts it again.
"""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from bench import ceilings, speed
from bench.gpu import headlines
from bench.gpu.results import TIMINGS, Results
from bench.gpu.watchdog import card_works, watched
from bench.measure import OURS, Case, agree, cudnn_tf32, timed, wait
from rnnlg_cuda.core.run_format import read_json, write_json

STEPS, BLAME = "steps.json", "blame.json"  # in the scratch folder
CEILINGS = {"the machine's ceilings": ceilings.rates, "a dependent step": ceilings.dependent_step}
COMPILED = "torch.compile"  # in the name of a contender whose first call may take minutes
SECONDS, COMPILING_SECONDS = 60, 180


@dataclass(frozen=True)
class Step:
    case: str
    compiled: bool = False  # whether the contenders under `torch.compile` take part
    without: list[str] = field(default_factory=list)  # the contenders that have failed
    put_off: bool = False  # whether it has been moved to the end once

    @property
    def name(self) -> str:
        return self.case + f", with {COMPILED}" * self.compiled


class Timer:
    def __init__(self, part: str, device: torch.device, results: Results, scratch: Path) -> None:
        self.part, self.device, self.results, self.scratch = part, device, results, scratch
        self.cases, self.place = headlines.every_case(device), 0

    @contextmanager
    def _blaming(self, step: Step, contender: str | None) -> Iterator[None]:
        write_json(self.scratch / BLAME, {"place": self.place, "contender": contender})
        limit = COMPILING_SECONDS if COMPILED in (contender or "") else SECONDS
        with watched(step.name if contender == OURS else "", limit):
            yield
            wait(self.device)

    def _fail(self, name: str) -> None:
        """Called while an error is being handled."""
        output = traceback.format_exc()
        with watched("", SECONDS):
            if not card_works():
                sys.exit(output)
        print(output, file=sys.stderr)
        self.results.add(self.part, name, "failed", output)

    def run(self, steps: list[Step]) -> None:
        for place, step in enumerate(steps):
            self.place = place
            try:
                self._ceiling(step) if step.case in CEILINGS else self._case(step)
            except Exception:
                self._fail(step.name)

    def _ceiling(self, step: Step) -> None:
        with self._blaming(step, None):
            found = CEILINGS[step.case](self.device)
        with self._saved() as saved:
            saved["ceilings"].setdefault(str(torch.get_num_threads()), {}).update(found)
        self.results.add(self.part, step.name, "passed")

    def _case(self, step: Step) -> None:
        with self._blaming(step, None):
            case = self.cases[step.case]()
        wanted = [name for name in case.runs if step.compiled or COMPILED not in name]
        if step.compiled and not any(COMPILED in name for name in wanted):
            self.results.add(self.part, step.name, "skipped")
            return
        with torch.set_grad_enabled(case.gradients):
            sound = self._sound(step, case, wanted)
        if not sound:
            raise RuntimeError("no contender is left to time")
        whole = sound == wanted
        # A note that is still to be found runs our kernels.
        notes = {key: note for key, note in case.notes.items() if whole or not callable(note)}
        with self._blaming(step, OURS if OURS in sound else None):
            found = timed(replace(case, runs={n: case.runs[n] for n in sound}, notes=notes), self.device)
        self._keep(step, {"case": step.case} | found)
        self.results.add(self.part, step.name, "passed" if whole else "partial", brief=speed.line(found))

    def _sound(self, step: Step, case: Case, names: list[str]) -> list[str]:
        """Those that run, and agree with the first of PyTorch's that does."""
        left_out, expected = set(step.without), None
        for name in sorted(names, key=lambda name: (name.startswith(OURS), name != OURS)):
            if name in left_out or (name.startswith(OURS) and OURS in left_out):
                left_out.add(name)
                continue
            try:
                with self._blaming(step, name):
                    found = case.runs[name]()
                    if name in case.unlike:
                        continue
                    expected = expected or (name, found)
                    if not agree(case, name, found, expected[1]):
                        raise AssertionError(f"{name} and {expected[0]} give different results")
            except Exception:
                self._fail(f"{step.name}: {name}")
                left_out.add(name)
        return [name for name in names if name not in left_out]

    @contextmanager
    def _saved(self) -> Iterator[dict[str, Any]]:
        saved = read_json(self.results.folder / TIMINGS)
        yield saved
        write_json(self.results.folder / TIMINGS, saved)

    def _keep(self, step: Step, result: dict[str, Any]) -> None:
        with self._saved() as saved:
            by_case = {one["case"]: one for one in saved["results"]} | {step.case: result}
            saved["results"] = [by_case[name] for name in self.cases if name in by_case]
            saved["unfinished"] = [
                name for name in self.cases if OURS not in by_case.get(name, {"ms": ()})["ms"]
            ]


@cudnn_tf32(False)  # our kernels follow torch's default for products, which is off
def main(part: str, device_type: str, folder: str, scratch: str) -> None:
    steps = [Step(**step) for step in json.loads(Path(scratch, STEPS).read_text("utf-8"))]
    with watched("", SECONDS):
        device = torch.empty(1, device=device_type).device  # with its index
    Timer(part, device, Results(Path(folder)), Path(scratch)).run(steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
