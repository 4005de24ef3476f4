"""The command's flags, the order of its parts, and each part's share of the time."""

import argparse
import os
import resource
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from bench.gpu import kernels, main_job, sanitizer, suite, timings
from bench.gpu.part import Part
from bench.gpu.results import FAULTS, PLANTED, TIMINGS, Results
from rnnlg_cuda import InputError
from rnnlg_cuda.core.run_format import read_json, write_json
from train.environment import environment

MINUTES = 9.0  # leaves one of ten for a slow start, and for stopping the last processes


class Share(NamedTuple):
    run: Callable[[Part], None]
    weight: int  # of the time; what a part leaves goes to the next
    must_finish: bool = False


PARTS = {
    "kernels": Share(kernels.run, 20, must_finish=True),
    "train": Share(main_job.run, 20, must_finish=True),
    "timings": Share(timings.run_headlines, 30, must_finish=True),
    "sanitizer": Share(sanitizer.run, 15),
    "tests": Share(suite.run, 15),
    "more-timings": Share(timings.run_others, 30),
}
USUAL = [name for name in PARTS if name != "more-timings"]


def _arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench gpu",
        description="Runs each kernel, the main job, the headline timings, compute-sanitizer and the GPU "
        "tests, in that order, and saves each result as it comes. It needs no network.",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=USUAL, help="these parts get all of the time"
    )
    parser.add_argument("--minutes", type=float, default=MINUTES, help="stop after this long (%(default)s)")
    parser.add_argument("--resume", action="store_true", help="leave out what has passed in DIR")
    parser.add_argument(
        "--rehearse", action="store_true", help="with no card: the CPU's kernels, and planted faults"
    )
    given = parser.parse_args(arguments)
    if not given.minutes > 0:
        parser.error(f"--minutes must be above 0, not {given.minutes}")
    return given


def _opened(folder: Path, device: str) -> Results:
    setting = {"environment": environment(), "device": device}
    if (folder / TIMINGS).exists():
        saved = read_json(folder / TIMINGS)
        if any(saved.get(key) != value for key, value in setting.items()):
            raise InputError(
                f"{folder} holds results of another machine or other versions; name a new folder"
            )
        return Results(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / TIMINGS, setting | {"ceilings": {}, "results": [], "unfinished": []})
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    return Results(folder)


def _succeeded(results: Results, names: Sequence[str]) -> bool:
    for one in results.latest():
        if one["part"] in names and PLANTED not in one["name"]:
            unfinished = one["status"] in ("out of time", "not run")
            if one["status"] in FAULTS or (unfinished and PARTS[one["part"]].must_finish):
                return False
    return True


def main(arguments: Sequence[str], started: float) -> int:
    """The minutes count from `started`, by `time.monotonic`."""
    given = _arguments(arguments)
    if given.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU; --rehearse runs without one")
    device = "cpu" if given.rehearse else "cuda"
    results = _opened(given.out.absolute(), device)
    title = ", ".join(f"{key} {value}" for key, value in environment().items())
    title = f"{'A rehearsal' if given.rehearse else 'A run'} with {title}"
    # The children inherit the limit. A core dump with a card's memory in it would take minutes to write.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children are stopped too

    names = [name for name in PARTS if name in given.only]
    seconds_a_weight, deadline = 60 * given.minutes / sum(PARTS[name].weight for name in names), started
    try:
        for name in names:
            deadline += seconds_a_weight * PARTS[name].weight
            print(f"{name}: starting, with {deadline - time.monotonic():.0f} s", flush=True)
            results.begin(name, given.resume)
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                _run(Part(name, device, results, Path(scratch), deadline))
            results.summarise(title)
    except KeyboardInterrupt:
        return 130
    finally:
        print(f"\n{results.summarise(title)}\nSaved in {given.out}")
    return 0 if _succeeded(results, names) else 1


def _run(part: Part) -> None:
    try:
        PARTS[part.name].run(part)
    except Exception:  # a mistake in one part must not cost the others their time on the card
        part.results.add(part.name, "the part itself", "failed", traceback.format_exc())
