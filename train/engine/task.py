"""What the engine asks of a family: to load a corpus, build a model, choose the objective and evaluate."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.dataset import Dataset
from rnnlg_cuda.core.family import Family
from rnnlg_cuda.core.parts import CodecT
from rnnlg_cuda.core.run_format import CONFIG
from rnnlg_cuda.core.system import Baseline, Neural, System
from rnnlg_cuda.errors import InputError
from train.console import Labels, print_figures
from train.engine.objectives import Likelihood, LossFunction, Objective
from train.engine.options import Train
from train.readers.corpus import Splits

SAMPLES = 5

Source = dict[str, Any]  # as `runs.data_source` gives it
Examples = Mapping[str, tuple[Any, Any]]  # the training and validation splits, by the network's name
Pictures = dict[str, Any]  # matplotlib figures, by file name
CorpusT = TypeVar("CorpusT", bound=Splits[Any])
TrainT = TypeVar("TrainT", bound=Train)


class Evaluation(NamedTuple):
    inputs: list[str]
    outputs: list[list[str]]
    figures: dict[str, Any]
    decode_seconds: float
    samples: list[Sequence[str]]  # a table to show, under its heading row


def decoded(system: System[Any, Any], inputs: Sequence[Any], n: int) -> tuple[list[list[str]], float]:
    """The outputs to be scored, and the seconds that they took."""
    started = time.perf_counter()
    return system.lines(inputs, n, for_scoring=True), time.perf_counter() - started


def best_of(outputs: Sequence[Sequence[str]]) -> list[str]:
    return [best for best, *_ in outputs]


def samples(**columns: Iterable[str]) -> list[Sequence[str]]:
    """The headings, and a few rows from all over a split."""
    rows = list(zip(*columns.values(), strict=True))
    return [tuple(columns), *rows[:: max(1, len(rows) // SAMPLES)][:SAMPLES]]


class Task(ABC, Generic[CorpusT, CodecT, TrainT]):
    """Training calls the methods from `load` to `report` in this order. `earlier` is what --init names."""

    family: Family[CodecT, Any]
    corpora: ClassVar[Sequence[str]] = ()  # the names that --data takes, besides those of the manifest
    labels: ClassVar[Labels] = {}  # for the figures that only this family has
    input_key: ClassVar[str] = "input"  # in `test.outputs.jsonl`
    picture_files: ClassVar[Sequence[str]] = ()  # besides `runs.PICTURES`; --overwrite removes them

    @abstractmethod
    def load(self, source: Source, model: str) -> CorpusT: ...

    def whole(self, corpus: CorpusT, recipe: Any) -> CorpusT | None:
        """What to fit again on, once the model is measured: the corpus with the rows that were held out of
        its training file. Its test split is empty if that was among them."""
        return None

    def rows(self, examples: Sequence[Any]) -> list[str]:
        """A text for each that tells it from all others, if a run is to remember what it has learnt from."""
        return []

    @abstractmethod
    def codec(self, model: str, corpus: CorpusT, options: TrainT, earlier: CodecT | None) -> CodecT: ...

    def networks(self, model: str, options: TrainT, earlier: list[str] | None) -> list[str]:
        """Their names, the generators first."""
        return earlier or [model] * options.recipe.ensemble

    def initialise(self, bundle: Bundle[CodecT, Any], options: TrainT) -> None:
        """May replace some of a new bundle's random weights."""

    @abstractmethod
    def examples(self, bundle: Bundle[CodecT, Any], corpus: CorpusT, options: TrainT) -> Examples:
        """The splits, each as `dataset` takes it."""

    def decoding(self, bundle: Bundle[CodecT, Any], split: Any) -> Any:
        """The decoding options that the run keeps, given its training split."""
        return bundle.decoding

    def tuned(self, system: Neural[CodecT, Any], corpus: CorpusT) -> Any:
        """The same, once the networks are trained, and may be tried on the validation split."""
        return system.bundle.decoding

    def describe(self, split: Any) -> str:
        return f"{len(split):,} examples"

    @abstractmethod
    def dataset(self, network: Any, split: Any) -> Dataset: ...

    def objective(
        self,
        bundle: Bundle[CodecT, Any],
        network: Any,
        losses: LossFunction,
        splits: tuple[Any, Any],
        options: TrainT,
        graphs: bool,
    ) -> Objective:
        """`losses` stands for the network's own, which --reference replaces."""
        train, valid = (self.dataset(network, split) for split in splits)
        return Likelihood(losses, train, valid, options.recipe.batch_size)

    @abstractmethod
    def evaluate(self, system: Any, corpus: CorpusT, split: str, n_best: int) -> Evaluation:
        """`system` is a `Neural`, or one of the family's baselines."""

    def review(
        self, system: Any, corpus: CorpusT, figures: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        """More for `metrics.json`, and lines to print, about the final model. `figures` are the test's."""
        return {}, []

    def references(self, corpus: CorpusT, split: str) -> list[list[str]]:
        """For each output of `evaluate`, the texts that --metrics compares it with; none leaves it out."""
        raise InputError("--metrics needs reference texts, and this model's corpora have none")

    def report(self, title: str, figures: Mapping[str, Any], as_json: bool = False) -> None:
        print_figures(title, figures, self.labels, as_json)

    def configure(self, system: Any, flags: Any) -> System[CodecT, Any]:
        """The system that a command uses, given the flags that `Interface.flags` has for that command."""
        return system

    def pictures(self, bundle: Bundle[CodecT, Any], run: Path, text: str | None) -> Pictures:
        return {}

    def curve_units(self, recipe: Mapping[str, Any]) -> tuple[str, str]:
        """Those of the training and validation curves of a run with this saved recipe."""
        return "cost a row", "nats a step"

    def fit_baseline(self, model: str, corpus: CorpusT, options: Any) -> Baseline[Any, Any]:
        raise NotImplementedError

    def open_baseline(self, run: Path, config: Mapping[str, Any], decoding: Any) -> Baseline[Any, Any]:
        raise InputError(f"{run / CONFIG}: damaged ({config['model']} is no baseline)")
