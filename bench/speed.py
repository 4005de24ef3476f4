"""Runs the speed benchmarks, and writes them as JSON with versions and hardware."""

import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from bench.ceilings import ceilings
from bench.measure import OURS, measure, threads
from rnnlg_cuda.run_format import write_json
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


def _line(result: dict[str, Any]) -> str:
    ours = result["ms"][OURS][1]
    shape = " ".join(f"{key}={value}" for key, value in result["shape"].items())
    ratios = "  ".join(f"{name} {ms[1] / ours:.2f}x" for name, ms in result["ms"].items() if name != OURS)
    return f"{result['work']} {shape} threads={result['threads']}: {ours:.4g} ms  {ratios}"


def run(
    suites: Sequence[str], device: torch.device, counts: Sequence[int], out: Path, deadline: float
) -> bool:
    """The file is rewritten after each case, so a run that is cut short keeps what it has."""
    found: dict[str, Any] = {
        "environment": environment(),
        "device": device.type,
        "ceilings": {},
        "results": [],
    }
    found |= {"flags": os.environ.get("RNNLG_CXXFLAGS", "-march=native"), "unfinished": []}
    torch.backends.cudnn.allow_tf32 = False  # our kernels follow torch's default for products, which is off
    for count in counts:
        with threads(count):
            found["ceilings"][str(count)] = ceilings(device)
    out.parent.mkdir(parents=True, exist_ok=True)
    for suite in suites:
        if time.monotonic() > deadline:
            found["unfinished"].append(f"{suite}: out of time")
            continue
        try:
            for case in import_module(f"bench.{suite}").cases(device):
                if time.monotonic() > deadline:
                    raise TimeoutError("out of time")
                for count in counts:
                    with threads(count):
                        found["results"].append(measure(case, device))
                    print(_line(found["results"][-1]), flush=True)
                write_json(out, found)
        except Exception as error:  # one broken suite should not waste the others' time on a scarce machine
            found["unfinished"].append(f"{suite}: {type(error).__name__}: {error}")
    write_json(out, found)
    for cause in found["unfinished"]:
        print(f"unfinished: {cause}", file=sys.stderr)
    return not found["unfinished"]
