"""What each part of the command is given, and how it records its processes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.gpu.processes import Job, Outcome, run_jobs
from bench.gpu.results import Results

MOST_LANES = 16  # each process holds about 2 GB of the host's memory, and a context on the card
LANES = min(len(os.sched_getaffinity(0)), MOST_LANES)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # for processes that run side by side


@dataclass(frozen=True)
class Part:
    name: str
    device: str  # "cpu" in a rehearsal
    results: Results
    scratch: Path
    deadline: float  # by `time.monotonic`

    @property
    def rehearsing(self) -> bool:
        return self.device == "cpu"

    def to_do(self, names: Iterable[str]) -> list[str]:
        """Those that have not passed. They are marked as not run, which stands unless a result follows."""
        done = self.results.passed(self.name)
        left = [name for name in names if name not in done]
        self.results.expect(self.name, left)
        return left

    def run(self, jobs: Sequence[Job], lanes: int = 1) -> Iterable[Outcome]:
        left = self.to_do(job.name for job in jobs)
        return run_jobs((job for job in jobs if job.name in left), self.deadline, lanes)

    def log(self, outcome: Outcome) -> None:
        title = f"{self.name}: {outcome.name}: {outcome.status} after {outcome.seconds} s"
        self.results.log(title, outcome.output)
        print(title, flush=True)

    def record(self, outcome: Outcome, **figures: Any) -> None:
        self.log(outcome)
        output = "" if outcome.status == "passed" else outcome.output
        self.results.add(self.name, outcome.name, outcome.status, output, seconds=outcome.seconds, **figures)
