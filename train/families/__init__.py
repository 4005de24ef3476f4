"""What the commands need to know about each family of models: one module each, shaped like `Family`."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from rnnlg_cuda.models import MODELS
from rnnlg_cuda.models.bundle import Bundle
from train.corpora.corpus import Splits
from train.encoding import Encoded

SAMPLES = 5

Source = dict[str, Any]  # as `runs.data_source` gives it
Lessons = dict[str, tuple[Encoded, Encoded]]  # the training and validation splits, for each kind of network
Pictures = dict[str, Any]  # matplotlib figures, by file name


class Evaluation(NamedTuple):
    inputs: list[str]
    outputs: list[list[str]]
    figures: dict[str, Any]
    decode_seconds: float
    samples: list[Sequence[str]]  # a table to show, under its heading row


class Family(Protocol):
    def load(self, source: Source, model: str) -> Splits: ...

    def parts(self, model: str, corpus: Any, options: Any, earlier: Bundle | None) -> tuple[list[str], Any]:
        """The networks' names and the codec, for a new run or one that continues `earlier`."""

    def lessons(self, bundle: Bundle, corpus: Any, recipe: Any) -> Lessons: ...

    def evaluate(self, system: Any, corpus: Any, split: str, n_best: int) -> Evaluation: ...

    def pictures(self, bundle: Bundle, run: Path, text: str | None) -> Pictures: ...


def family_named(name: str) -> Family:
    return cast(Family, import_module(f"{__name__}.{name}"))


def family_of(model: str) -> Family:
    return family_named(MODELS[model].FAMILY)


def spread(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """A few rows from all over a split."""
    return list(rows[:: max(1, len(rows) // SAMPLES)][:SAMPLES])
