"""Text from a trained run."""

import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.family import Candidate
from rnnlg_cuda.core.run_format import read_precision
from rnnlg_cuda.core.system import Baseline, Neural, System
from rnnlg_cuda.errors import BatchError, InputError
from rnnlg_cuda.loading import load_baseline, load_ensemble
from rnnlg_cuda.named_cells import naming
from rnnlg_cuda.options import Precision, Weights, checked_precision
from rnnlg_cuda.precision import check_card, computing_on


class Generator:
    """An input is what the run's model reads: an act (as text or a dict), a prompt, a sentence, a query for a
    poem, or a dialogue's turns with `__eou__` between them.

    Example:
        >>> generator = Generator.load("runs/sclstm-1")
        >>> generator.generate(["inform(name='Seven Days';food=Chinese)"])
        ['Seven Days serves Chinese food.']
    """

    def __init__(
        self, bundle: Bundle | Baseline, cuda_graphs: bool = True, precision: Precision = "float32"
    ) -> None:
        self._precision = checked_precision(precision)
        self._bundle, self._cuda_graphs = bundle, cuda_graphs
        if isinstance(bundle, Bundle):
            check_card(bundle.device, precision)

    @property
    def _system(self) -> System[Any, Any]:
        return Neural(self._bundle, self._cuda_graphs) if isinstance(self._bundle, Bundle) else self._bundle

    @classmethod
    def load(
        cls,
        run: str | Path,
        *others: str | Path,
        device: torch.device | str = "cpu",
        cuda_graphs: bool = True,
        precision: Precision | None = None,
        cell: str | None = None,
        weights: Weights = "float32",
    ) -> "Generator":
        """Opens the folder of a neural model, of `template` or of `knn`. Further runs of neural models,
        trained on the same data, join it as an ensemble.

        `precision` is "float32", "tf32" or "bfloat16"; by default the one that the first run was trained in.
        `cell` is "file.py:Class", for a run that was trained with your own cell. The file is executed.
        The model is frozen, as by `rnnlg_cuda.freeze`. On a CPU its `weights` may be "bfloat16" or "int8".
        """
        if not others and (baseline := load_baseline(Path(run))):
            generator = cls(baseline)
        else:
            with naming(cell):
                bundle = load_ensemble([run, *others])
            precision = precision or read_precision(Path(run))
            generator = cls(bundle.to(device).freeze(weights), cuda_graphs, precision)
        for notice in generator._system.notices():
            warnings.warn(f"{run}: {notice}", stacklevel=2)
        return generator

    @property
    def act_types(self) -> list[str]:
        """Those that the run knows. Empty for a model that reads no acts."""
        return self._system.ontology()[0]

    @property
    def slots(self) -> list[str]:
        """In lower case, without spaces or underscores. An act may spell them with either."""
        return self._system.ontology()[1]

    def generate(self, inputs: Iterable[Any], *, best_attempt: bool = False, **decoding: Any) -> list[str]:
        """The best output for each input. A blank input gets an empty one, except from a language model.

        Keywords replace the run's decoding options, such as `decode="sample"` or `beam=5`. If an input cannot
        be used, or is an act for which the corpus supports no sentence, this raises `BatchError`, which holds
        the other inputs' outputs. With `best_attempt`, an unsupported sentence is given, with a warning.
        """
        found, failures = self._texts(inputs, 1, best_attempt, decoding)
        return _unless(failures, [one[0] if one else None for one in found])

    def generate_n_best(
        self, inputs: Iterable[Any], n: int, *, best_attempt: bool = False, **decoding: Any
    ) -> list[list[str]]:
        """As `generate`, with up to n distinct outputs for each input, best first."""
        found, failures = self._texts(inputs, n, best_attempt, decoding)
        return _unless(failures, found)

    def candidates(self, inputs: Iterable[Any], n: int = 1, **decoding: Any) -> list[list[Candidate]]:
        """The n best attempts for each input, supported or not, each with `text`, `score` and `problems`."""
        _, found, failures = self._attempts(inputs, n, decoding)
        return _unless(failures, [None if place in failures else one for place, one in enumerate(found)])

    def _texts(
        self, inputs: Iterable[Any], n: int, best_attempt: bool, decoding: dict[str, Any]
    ) -> tuple[list[list[str] | None], dict[int, str]]:
        system, texts = self._system, list[list[str] | None]()
        read, found, failures = self._attempts(inputs, n, decoding)
        for place, (given, outputs) in enumerate(zip(read, found, strict=True)):
            try:
                outputs = outputs if best_attempt else system.supported(given, outputs)
            except InputError as error:
                failures[place] = str(error)
            texts.append(None if place in failures else [one.text for one in outputs])
            if place not in failures and (faults := system.faults(outputs[0])):
                warnings.warn(f"{outputs[0].text!r} may not be right ({'; '.join(faults)})", stacklevel=3)
        return texts, failures

    def _attempts(
        self, inputs: Iterable[Any], n: int, decoding: dict[str, Any]
    ) -> tuple[list[Any], list[list[Candidate]], dict[int, str]]:
        """Each input as it was read, its outputs, and why any could not be read."""
        if isinstance(inputs, str | dict):
            raise TypeError("inputs must be a list of strings; put a single one in a list")
        system, read, failures = self._system, list[Any](), {}
        if decoding:
            if not isinstance(system, Neural):
                raise InputError(f"a baseline takes no {', '.join(decoding)}")
            options = replace(system.bundle.decoding, **decoding)
            system = Neural(replace(system.bundle, decoding=options), system.cuda_graphs)
        for place, text in enumerate(inputs):
            try:
                read.append(system.read(text))
            except InputError as error:
                read.append(None)
                failures[place] = str(error)
        with (
            computing_on(system.bundle.device, self._precision)
            if isinstance(system, Neural)
            else nullcontext()
        ):
            return read, system.candidates(read, n), failures


def _unless(failures: dict[int, str], outputs: list[Any]) -> list[Any]:
    if failures:
        raise BatchError(outputs, dict(sorted(failures.items())))
    return outputs
