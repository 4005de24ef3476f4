"""Finds, claims and describes run folders."""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from rnnlg_cuda import InputError
from rnnlg_cuda.core.run_format import CONFIG, PARTIAL, WEIGHTS, read_json, write_atomically
from train.readers.manifest import REPOSITORIES
from train.readers.schema import Schema
from train.readers.tables import cell, read_records

CHECKPOINT, OUTPUTS, METRICS = "checkpoint.safetensors", "test.outputs.jsonl", "metrics.json"
TRIAL = "trial.safetensors"  # the checkpoint of the model that is measured, if the run is then fitted again
PICTURES = ("learning.png", "gates.png", "attention.png", "encodings.png", "actions.png")
# In the order in which they are removed: whatever is left after a crash still describes itself.
FILES = (METRICS, OUTPUTS, *PICTURES, WEIGHTS, CHECKPOINT, TRIAL, CONFIG)
RUNS = Path("runs")


def latest(model: str, parent: Path = RUNS) -> Path | None:
    numbered = {path: path.name.removeprefix(f"{model}-") for path in parent.glob(f"{model}-*")}
    return max(
        (p for p, number in numbered.items() if number.isdecimal()),
        key=lambda p: int(numbered[p]),
        default=None,
    )


def new_folder(model: str, parent: Path = RUNS) -> Path:
    last = latest(model, parent)
    for number in count(int(last.name.rpartition("-")[2]) + 1 if last else 1):
        try:
            (parent / f"{model}-{number}").mkdir(parents=True)
        except FileExistsError:  # another process took it
            if parent.is_dir():
                continue
            raise
        break
    return parent / f"{model}-{number}"


@contextmanager
def claimed(
    out: Path | None, model: str, resume: bool = False, overwrite: bool = False, pictures: Sequence[str] = ()
) -> Iterator[Path]:
    """The folder to write to, locked against other processes. `pictures` are further files of a run's."""
    run = out or new_folder(model)
    run.mkdir(parents=True, exist_ok=True)
    handle = os.open(run, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is writing to {run}") from None
        if not (resume or overwrite) and (run / CONFIG).exists():
            raise InputError(f"{run} already holds a run; use --resume, --overwrite or another --out")
        if not _holds_a_run(run) and any(not path.name.endswith(PARTIAL) for path in run.iterdir()):
            raise InputError(f"{run} is neither empty nor a run folder; choose another --out")
        for name in (*pictures, *FILES) if overwrite else ():
            (run / name).unlink(missing_ok=True)
        yield run
    finally:
        os.close(handle)


def _holds_a_run(run: Path) -> bool:
    """Other programs write a config.json too, and theirs must never be overwritten."""
    try:
        return {"format_version", "model"} <= read_json(run / CONFIG).keys()
    except InputError:  # one of ours that was cut short still opens as ours do
        return (run / CONFIG).is_file() and (run / CONFIG).read_bytes().startswith(b'{\n "format_version"')


def data_source(spec: str | None, seed: int, corpora: Sequence[str], **reading: Any) -> dict[str, Any]:
    """How to find a corpus again, from any working folder. `corpora` are its family's names for some."""
    parts = [] if spec is None else [spec] if Path(spec).expanduser().exists() else spec.split(",")
    named = ("demo", *corpora, *REPOSITORIES)
    found = (
        part if part in named else str(Path(part).expanduser().absolute()) for part in map(str.strip, parts)
    )
    return {"data": ",".join(found) or "demo", "seed": seed} | reading


def write_outputs(path: Path, key: str, inputs: Sequence[str], outputs: Sequence[list[str]]) -> None:
    rows = ({"index": i, key: x, "outputs": y} for i, (x, y) in enumerate(zip(inputs, outputs, strict=True)))
    write_atomically(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def read_inputs(run: Path, key: str = "input") -> list[str]:
    """Those of a run's test outputs."""
    if not (run / OUTPUTS).exists():
        raise InputError(f"{run} has no test outputs to take an input from; give --input")
    return read_records(
        run / OUTPUTS,
        Schema({"input": (key,)}, ("input",), "an input"),
        [],
        lambda fields: cell(fields, "input"),
    )
