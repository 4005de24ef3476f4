"""Each command's time and memory on a demo-sized input and on ten times that, under a cap on memory."""

import importlib
import json
import multiprocessing
import random
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from bench.runs.jobs import FOLDER, Row, rnnlg, save
from train.engine.runs import OUTPUTS
from train.families import task_of
from train.families.acts.demo import demo_corpus
from train.families.caption.demo import demo_pictures
from train.families.handwriting.demo import demo_lines
from train.families.lm.demo import story_lines
from train.families.ndm.demo import bookings
from train.families.parse.demo import trees
from train.families.poetry.demo import quatrains
from train.families.selective.demo import demo_examples
from train.families.seq2seq.demo import chats, translations

CAP = 4 << 30  # of the data segment, in bytes
HERE = FOLDER / "scaling"
LAZY = ("torch._dynamo", "sacrebleu", "nltk", "regex", "tyro", "matplotlib.figure")


def _captions() -> Iterator[dict[str, str]]:
    for picture, text in demo_pictures():
        (file := HERE / f"{hash(picture.content)}.png").write_bytes(picture.read())
        yield {"image": str(file.resolve()), "text": text}


CORPORA: dict[str, Callable[[], Any]] = {
    "acts.jsonl": lambda: (
        {"act": one.act.source, "text": one.text} for split in demo_corpus().splits.values() for one in split
    ),
    "lines.txt": story_lines,
    "pairs.jsonl": lambda: ({"source": source, "target": target} for source, target in translations()),
    "chats.jsonl": lambda: ({"turns": turns} for turns in chats()),
    "trees.mrg": trees,
    "poems.jsonl": lambda: (poem._asdict() for poem in quatrains()),
    "bookings.jsonl": lambda: bookings()[0],
    "strokes.jsonl": demo_lines,
    "pictures.jsonl": _captions,
    "records.jsonl": demo_examples,
}
NETWORKS = {
    "sclstm": "acts.jsonl",
    "lm": "lines.txt",
    "seq2seq": "pairs.jsonl",
    "hred": "chats.jsonl",
    "parse": "trees.mrg",
    "poetry": "poems.jsonl",
    "ndm": f"bookings.jsonl --database {HERE}/database.json",
    "handwriting": "strokes.jsonl",
    "caption": "pictures.jsonl --encoder pixels",
    "selective": "records.jsonl",
}


def _write(name: str, draws: int) -> None:
    """Each draw reseeds the demo's generator, so that a larger corpus is not one of copies."""
    records, generator = [], random.Random
    for draw in range(draws):
        with mock.patch("random.Random", lambda seed, draw=draw: generator(seed + draw)):
            records += CORPORA[name]()
    lines = (one if isinstance(one, str) else json.dumps(one) for one in records)
    (HERE / f"{draws}-{name}").write_text("\n".join(lines) + "\n")


def _cost(command: str) -> tuple[float, float]:
    """Processor seconds and peak megabytes, in a process whose imports are done."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    command, _, typed = command.partition(" < ")
    with ExitStack() as stack:
        if typed:
            sys.stdin = stack.enter_context(Path(typed).open())
        started = time.process_time()
        rnnlg(command)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _row(name: str, command: str) -> Row:
    """`{n}` in the command is 1, and then 10."""
    found = []
    for n in (1, 10):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            found.append(pool.submit(_cost, command.format(n=n)).result())
    seconds, megabytes = zip(*found, strict=True)
    print(name, *(f"{figure:.4g}" for figure in (*seconds, *megabytes)), flush=True)
    return {"command": name, "seconds": seconds, "megabytes": megabytes}


def _rows(model: str) -> Iterator[Row]:
    """The larger run generates from its own test inputs, and from a tenth of them."""
    data = f"--data {HERE}/{{n}}-{NETWORKS[model]}"
    yield _row(model, f"{model} {data} --epochs 1 --out {HERE}/{model}-{{n}}")
    run = HERE / f"{model}-10"
    if model != "ndm":  # which needs its database named, and which training has just evaluated
        yield _row(f"evaluate {model}", f"evaluate {run} {data.partition(' --encoder')[0]}")
    key = task_of(model).input_key
    inputs = [json.loads(line)[key] for line in (run / OUTPUTS).read_text().splitlines()]
    using = "chat" if model in ("hred", "ndm") else "generate"
    if using == "chat":
        inputs = ["Do you like thai food?"] * 200
    for n in (1, 10):
        (HERE / f"{n}-inputs.txt").write_text("\n".join(inputs[: len(inputs) // 10 * n]) + "\n")
    options = " --best-attempt" * (using == "generate")  # one epoch is too little to say every input
    yield _row(f"{using} {model}", f"{using} {run}{options} < {HERE}/{{n}}-inputs.txt")


def measured() -> list[Row]:
    torch.set_num_threads(1)
    shutil.rmtree(HERE, ignore_errors=True)
    HERE.mkdir(parents=True)
    (HERE / "database.json").write_text(json.dumps(bookings()[1]))
    for name in CORPORA:
        for draws in (1, 10):
            _write(name, draws)
    for module in LAZY:
        importlib.import_module(module)
    rows = [row for model in NETWORKS for row in _rows(model)]
    acts = f"--data {HERE}/{{n}}-acts.jsonl"
    others = {
        **{name: f"{name} {acts} --out {HERE}/{name}-{{n}}" for name in ("knn", "ngram", "planner")},
        "report": f"report {acts}",
        "score": f"score {HERE}/sclstm-{{n}}/{OUTPUTS} {acts}",
    }
    return rows + [_row(*pair) for pair in others.items()]


def run(out: Path) -> None:
    save(measured(), out)
