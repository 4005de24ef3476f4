"""Shows how the gallery's generated source, C++, CUDA and Triton, differs between two commits.

    python -m bench.kernels.generated OLD [NEW]

NEW is the working tree by default. Each side runs its own copy of this file, so it must have one. Nothing is
compiled, and no GPU is needed. As with `diff`, the exit status is 1 if they differ.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from rnnlg_cuda import cells
from rnnlg_cuda.kernels.cuda.units import UnitPass
from rnnlg_cuda.kernels.triton.scan import PASSES, Generated
from rnnlg_cuda.ops import backends
from rnnlg_cuda.scan.arguments import describe
from rnnlg_cuda.scan.emitters.cuda_units import unit_cell
from rnnlg_cuda.scan.frontend.built_in import BuiltIn
from rnnlg_cuda.scan.kernel import Kernel

ROOT, MODULE = Path(__file__).parents[2], "bench.kernels.generated"
T, B, INPUT, HIDDEN, S = 2, 3, 48, 64, 5


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in cells.__all__:
        cell, x = getattr(cells, name)(INPUT, HIDDEN), torch.zeros(T, B, INPUT)
        state = cell.initial_state(x[0])
        attends = isinstance(cell, cells.AttentionLSTM)
        context = (torch.zeros(B, S, HIDDEN), torch.ones(B, S, dtype=torch.bool)) if attends else ()
        axes = ["B"] * (1 + len(state)) + ["BS"] * len(context)
        given = describe(cell, x, state, context, 0, T)
        for device, suffix in (("cpu", "cpp"), ("cuda", "cu")):
            with mock.patch.object(backends.launcher("cpu", "scan"), "prepare"):
                built = BuiltIn(given, axes, False, partial(Kernel, device_type=device))
            (folder / f"{name}.{suffix}").write_text(built.refusal or built.kernel.source, "utf-8")
        for part, source in () if built.refusal else _other_schedules(built.kernel):
            (folder / f"{name}-{part}").write_text(source, "utf-8")


def _other_schedules(kernel: Kernel) -> Iterator[tuple[str, str]]:
    """Triton's source is that for bfloat16."""
    if cell := unit_cell(kernel.plan):
        yield "frames.cu", "\n".join(one.source for one in cell if isinstance(one, UnitPass))
    for schedule in kernel.schedules.values():
        if isinstance(schedule, Generated):
            for name in PASSES:
                yield f"{schedule.name}-{name}.py", schedule.emit(name, "bfloat16").source


def _write_for(commit: str | None, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tree = ROOT if commit is None else Path(scratch)
        if commit is not None:
            archive = subprocess.run(
                ["git", "archive", "--end-of-options", commit], cwd=ROOT, capture_output=True
            )
            if archive.returncode:
                sys.exit(f"error: git has no commit {commit}")
            subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
        if not (tree / Path(__file__).relative_to(ROOT)).exists():
            sys.exit(f"error: {commit} is older than this command")
        command = [sys.executable, "-m", MODULE, "--write", str(folder)]
        subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)}, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {MODULE}", description="Compares generated source.")
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit; HEAD by default")
    parser.add_argument("new", nargs="?", help="a commit; the working tree by default")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write this tree's source there")
    given = parser.parse_args()
    if given.write:
        write(given.write)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        _write_for(given.old, Path(scratch, "old"))
        _write_for(given.new, Path(scratch, "new"))
        command = ["git", "diff", "--no-index", "--stat", "--patch", "old", "new"]
        return subprocess.run(command, cwd=scratch).returncode


if __name__ == "__main__":
    sys.exit(main())
