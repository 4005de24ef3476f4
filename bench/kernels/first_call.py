"""How long the first forward and backward of a layer-norm LSTM take, each in a new process.

    python -m bench.kernels.first_call [OUT.json] [--again WAY ...]

Importing is not counted. Every cache starts empty, and the second process finds what the first one left.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from bench.kernels import scan
from rnnlg_cuda import nn
from rnnlg_cuda.core.run_format import read_json, write_json
from train.environment import environment

RESULTS = Path(__file__).parents[1] / "results"
WAYS: dict[str, Callable[[Any, list[Any]], Any]] = {
    "Scan": lambda cell, arguments: nn.Scan(cell)(*arguments)[0],
    scan.SCRIPT: lambda cell, arguments: scan.scripted(cell, arguments)(*arguments),
    scan.COMPILED_STEP: lambda cell, arguments: scan.Loop(torch.compile(cell))(*arguments),
    scan.COMPILED_LOOP: lambda cell, arguments: torch.compile(scan.Loop(cell))(*arguments),
}


def first_call(way: str) -> None:
    cell, arguments, _ = scan.problem(torch.device("cpu"), "LayerNormLSTM", 50, 16, 128)
    started = time.perf_counter()
    WAYS[way](cell, arguments).sum().backward()
    print(time.perf_counter() - started)


def _seconds(way: str, folder: str) -> float:
    script = f"from bench.kernels.first_call import first_call; first_call({way!r})"
    caches = dict.fromkeys(("RNNLG_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
    return round(float(subprocess.check_output([sys.executable, "-c", script], env=os.environ | caches)), 2)


def main(out: Path, again: Sequence[str]) -> None:
    """Ways that the file already has are kept, unless they are asked for again."""
    found: dict[str, Any] = read_json(out) if out.exists() else {"environment": environment(), "seconds": {}}
    for way in [way for way in WAYS if way in again or way not in found["seconds"]]:
        with tempfile.TemporaryDirectory() as folder:
            times = {"cold": _seconds(way, folder), "warm": _seconds(way, folder)}
            if way == "Scan":
                for file in Path(folder).glob("cell-*"):
                    file.unlink()
                times["new cell"] = _seconds(way, folder)
        print(way, times, flush=True)
        found["seconds"][way] = times
        write_json(out, found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Times first calls.")
    parser.add_argument("out", nargs="?", type=Path, default=RESULTS / "first-call.json")
    parser.add_argument("--again", nargs="+", choices=list(WAYS), default=[], help="ways to measure anew")
    main(**vars(parser.parse_args()))
