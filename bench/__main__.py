"""`python -m bench`. It uses argparse, so that it runs where only the kernels' own packages are present."""

import argparse
import math
import sys
from importlib import import_module
from pathlib import Path

import torch

from bench import STARTED, speed
from rnnlg_cuda import BackendError, InputError

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks, then times.",
        epilog="For a machine with a GPU, see python -m bench gpu --help.",
    )
    parser.add_argument(
        "what",
        nargs="?",
        default="speed",
        choices=[
            "speed",
            "quality",
            "facts",
            "adaptation",
            "texts",
            "more_texts",
            "kinds",
            "weights",
            "scaling",
            "docs",
        ],
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*speed.SUITES, *speed.FURTHER],
        default=speed.SUITES,
        help="speed suites to run",
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", nargs="+", type=int, help="by default 1 and 2 on a CPU")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no case after this long")
    parser.add_argument("--resume", action="store_true", help="keep the cases that the JSON file already has")
    parser.add_argument("--out", type=Path, help="the JSON file; by default under bench/results")
    return parser.parse_args()


def _device(kind: str) -> torch.device:
    if kind == "cpu":
        return torch.device(kind)
    if not torch.cuda.is_available():
        raise InputError("--device cuda needs a GPU, and torch finds none")
    return torch.device(kind, torch.cuda.current_device())


def main() -> int:
    if sys.argv[1:2] == ["gpu"]:
        return import_module("bench.gpu.command").main(sys.argv[2:], STARTED)
    given = _arguments()
    if given.what == "docs":
        import_module("bench.pages.write").write_all(RESULTS, ROOT / "docs")
        return 0
    if given.what != "speed":
        import_module(f"bench.runs.{given.what}").run(given.out or RESULTS / f"{given.what}.json")
        return 0
    device = _device(given.device)
    counts = given.threads or ([torch.get_num_threads()] if device.type == "cuda" else [1, 2])
    # A part of the suites must not replace the whole that the docs are made from.
    out = given.out or RESULTS / f"{device.type}{'' if given.only is speed.SUITES else '-part'}.json"
    finished = speed.run(given.only, device, counts, out, STARTED + 60 * given.minutes, given.resume)
    if out.exists():
        print(f"Saved in {out}")
    return 0 if finished else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (InputError, BackendError) as error:
        sys.exit(f"error: {error}")
