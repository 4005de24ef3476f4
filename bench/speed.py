"""Runs the speed benchmarks, and writes them as JSON with versions and hardware."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from bench.ceilings import ceilings
from bench.measure import OURS, cudnn_tf32, measure, threads, wait
from bench.plan import plan
from rnnlg_cuda import InputError
from rnnlg_cuda.core.run_format import read_json, write_json
from train.environment import environment

SUITES = (
    "sclstm",
    "whole_runs",
    "beam_topk",
    "additive_attention",
    "recurrence",
    "attention_decoder",
    "output_loss",
    "gate_cost",
)
FURTHER = (
    "brief",
    "drop_in",
    "exported",
    "feedback",
    "generation",
    "generators",
    "handwriting_step",
    "large_cells",
    "no_kernels",
    "other_cells",
    "other_projects",
    "scan",
    "scan_compilers",
    "streaming",
    "text_models",
)


def line(result: dict[str, Any]) -> str:
    """Our median, and the others' as multiples of it. Where ours could not be timed, theirs."""
    medians = {name: quantiles[1] for name, quantiles in result["ms"].items()}
    shape = " ".join(f"{key}={value}" for key, value in result["shape"].items())
    if ours := medians.pop(OURS, None):
        times = [f"{ours:.4g} ms", *(f"{name} {ms / ours:.2f}x" for name, ms in medians.items())]
    else:
        times = [f"{name} {ms:.4g} ms" for name, ms in medians.items()]
    return f"{result['work']} {shape} threads={result['threads']}: {'; '.join(times)}"


def _start(
    suites: Sequence[str], device: torch.device, counts: Sequence[int], out: Path, resume: bool
) -> dict[str, Any]:
    setting = {
        "environment": environment(),
        "device": device.type,
        "flags": os.environ.get("RNNLG_CXXFLAGS", "-march=native"),
        "threads": list(counts),
        "suites": list(suites),
    }
    if resume and out.exists():
        saved = read_json(out)
        for key, value in setting.items():
            if saved.get(key) != value:
                raise InputError(f"{out} cannot be continued: it has the {key} {saved.get(key)}, not {value}")
        return saved
    limits = {}
    for count in counts:
        with threads(count):
            limits[str(count)] = ceilings(device)
    return setting | {"ceilings": limits, "results": [], "failed": {}}


@cudnn_tf32(False)  # our kernels follow torch's default for products, which is off
def run(
    suites: Sequence[str],
    device: torch.device,
    counts: Sequence[int],
    out: Path,
    deadline: float,
    resume: bool = False,
) -> bool:
    """The file is replaced after each case, so a run that is cut short keeps what it has."""
    found, cases = _start(suites, device, counts, out, resume), plan(suites, device)
    results, failed = found["results"], found["failed"]
    done, places = {result["case"] for result in results}, {name: i for i, name in enumerate(cases)}
    # A case that failed before goes last, in case it ends the run again.
    found["unfinished"] = left = sorted((name for name in cases if name not in done), key=failed.__contains__)
    out.parent.mkdir(parents=True, exist_ok=True)
    for name in list(left):
        if time.monotonic() > deadline:
            break
        try:
            case, measured = cases[name](), []
            for count in counts:
                with threads(count):
                    measured.append({"case": name} | measure(case, device))
                print(line(measured[-1]), flush=True)
        except Exception as error:  # one broken case should not waste the others' time
            failed[name] = f"{type(error).__name__}: {error}"
            print(f"failed: {name}: {failed[name]}", file=sys.stderr)
        else:
            results += measured
            results.sort(key=lambda result: places.get(result["case"], len(places)))  # the tables' order
            left.remove(name)
            failed.pop(name, None)
        write_json(out, found)
        wait(device)  # raises after an error that spoils the GPU's context, so no later case is blamed
    if left:
        print(f"unfinished: {len(left)} of {len(cases)} cases; continue with --resume", file=sys.stderr)
    return not left
