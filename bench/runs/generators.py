"""One input through each family's `Generator`, compiled against the plain search.

The runs are trained briefly, and kept under runs/bench. That gives them real vocabularies and outputs of
natural length, and says nothing of their quality.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest import mock

import torch

from bench.measure import OURS, PLAIN, Case, Planned, plainly
from bench.runs.jobs import FOLDER, trained
from rnnlg_cuda import Generator
from rnnlg_cuda.core.run_format import read_config
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.decoding import plain
from rnnlg_cuda.families.caption.encoders import grid_of
from rnnlg_cuda.loading import load_ensemble
from train.families import task_of

ONE, SPLIT, DATA = "one input", "test split", os.environ.get("RNNLG_DATA", "data")
ACT = "inform(name='Seven Days';food=Chinese;area=downtown;pricerange=cheap)"
# Each run's command, and an input. None stands for the first of its test split, already read.
RUNS: dict[str, tuple[str, Any]] = {
    "sclstm": ("sclstm --data restaurant", ACT),
    "encdec": ("encdec --data restaurant", ACT),
    "hlstm": ("hlstm --data restaurant", ACT),
    "characters": (
        f"lm --data {DATA}/tinyshakespeare/input.txt.gz --tokens characters --epochs 1 --share 0.2",
        "What say",
    ),
    "lm": ("lm --data ptb --epochs 1 --share 0.1", "the company said"),
    "seq2seq": (
        "seq2seq --data multi30k --epochs 1 --share 0.4",
        "Ein Mann in einem blauen Hemd steht auf einer Leiter.",
    ),
    "copy": ("seq2seq --copy", "Bipizi shared 'vovevero.csv' with Lodelova"),
    "hred": ("hred", "hello __eou__ hi , how are you ? __eou__ do you like the food ?"),
    "parse": ("parse", "the old dog sees a cat in the garden"),
    "poetry": (f"poetry --data {DATA}/quatrains --hidden 64 --epochs 1 --share 0.3 --rhyme", "春風"),
    "ndm": ("ndm --data camrest676 --epochs 10", "I want a cheap restaurant in the north"),
    "caption": ("caption", None),
    "selective": (f"selective --data {DATA}/robocup", None),
}


@cache
def _input(name: str) -> Any:
    command, given = RUNS[name]
    trained(f"brief-{name}", command)
    return _test_split(name)[0][0] if given is None else given


def _test_split(name: str) -> Any:
    config = read_config(FOLDER / f"brief-{name}")
    return task_of(config["model"]).load(config["source"], config["model"]).test


def case(device: torch.device, name: str, decode: str, members: int = 1, mmi: float = 0) -> Case:
    given, bundle = [_input(name)], load_ensemble([FOLDER / f"brief-{name}"] * members).to(device).freeze()
    if name == "caption":  # the encoder is not timed
        given = [grid_of(bundle.codec.encoder, given[0])]
    options = replace(bundle.decoding, decode=decode, **({"mmi": mmi} if mmi else {}))
    generator = Generator(bundle := replace(bundle, decoding=options))

    def ours() -> list[str]:
        is_read = RUNS[name][1] is None
        found = Neural(bundle).candidates(given, 1) if is_read else generator.candidates(given)
        return [candidate.text for candidate in found[0]]

    with mock.patch.object(plain, "_advance", wraps=plain._advance) as steps:
        plainly(ours)()

    title = name + f", ensemble of {members}" * (members > 1) + ", mutual information" * bool(mmi)
    shape = {
        "run": title,
        "V": len(bundle.generators[0].words),
        "H": bundle.generators[0].hidden,
        "decode": decode,
    }
    return Case(
        ONE,
        shape,
        {OURS: ours, PLAIN: plainly(ours)},
        bytes=steps.call_count * members * bundle.generators[0].words.nbytes,
        agree=lambda a, b: a == b,
        memory=False,
        rounds=5,
    )


def split_case(device: torch.device, name: str) -> Case:
    """With the outputs that `evaluate` scores. Rounding may settle a near tie either way."""
    _input(name)
    system = Neural(load_ensemble([FOLDER / f"brief-{name}"]).to(device).freeze())
    inputs = [example[:1] if name == "seq2seq" else example.act for example in _test_split(name)[:300]]

    def ours() -> list[list[str]]:
        return system.lines(inputs, 1, for_scoring=name != "seq2seq")

    def agree(found: list[list[str]], expected: list[list[str]]) -> bool:
        return sum(a == b for a, b in zip(found, expected, strict=True)) >= 0.99 * len(found)

    runs = {OURS: ours, PLAIN: plainly(ours)}
    return Case(SPLIT, {"run": name, "inputs": len(inputs)}, runs, agree=agree, memory=False, rounds=3)


def cases(device: torch.device) -> Iterator[Planned]:
    for decode in ("beam", "sample"):
        for name in RUNS:
            yield partial(case, device, name, decode)
        yield partial(case, device, "sclstm", decode, 3)
    yield partial(case, device, "hred", "beam", mmi=0.5)
    for name in ("sclstm", "encdec", "seq2seq"):
        yield partial(split_case, device, name)
