"""Runs child processes side by side until a deadline, and keeps the output of each however it ends."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bench.gpu.results import Status
from bench.gpu.watchdog import HUNG

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
POLL_SECONDS, GRACE_SECONDS = 0.05, 2


class Job(NamedTuple):
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = {}


class Outcome(NamedTuple):
    name: str
    status: Status
    output: str
    seconds: float


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


class _Running:
    def __init__(self, job: Job) -> None:
        # A file and no pipe: nothing has to drain it, and a grandchild that lives on cannot hold it open.
        self.job, self.started, self.file = job, time.monotonic(), tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            job.command,
            cwd=ROOT,
            env={**os.environ, **ENVIRONMENT, **job.environment},
            stdin=subprocess.DEVNULL,
            stdout=self.file,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def close(self, stopped: bool = False) -> Outcome:
        self.send(signal.SIGKILL)
        with self.file:
            self.file.seek(0)
            output = self.file.read().decode(errors="replace")
        status = "out of time" if stopped else _status(self.process.returncode, output)
        return Outcome(self.job.name, status, output, round(time.monotonic() - self.started, 1))


def _status(code: int, output: str) -> Status:
    if code == 0:
        return "passed"
    if HUNG.search(output):
        return "hung"
    return "crashed" if code < 0 else "failed"


def run_jobs(jobs: Iterable[Job], deadline: float, lanes: int = 1) -> Iterator[Outcome]:
    """Yields each outcome as it comes. Jobs that have not started by the deadline have none."""
    waiting, running = deque(jobs), list[_Running]()
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < lanes:
                running.append(_Running(waiting.popleft()))
            time.sleep(POLL_SECONDS)
            for one in [one for one in running if one.process.poll() is not None]:
                running.remove(one)
                yield one.close()
        for one in running:
            one.send(signal.SIGABRT)  # at which Python prints each thread's stack
        end = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < end and any(one.process.poll() is None for one in running):
            time.sleep(POLL_SECONDS)
        while running:
            yield running.pop().close(stopped=True)
    finally:
        for one in running:
            one.close(stopped=True)
