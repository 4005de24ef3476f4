"""The options of the commands that serve every family. Help is built from these, so no torch here.

The fields `decoding`, `family` and `task` get their types from the registry, in `registry.py`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from rnnlg_cuda.options import Weights, check_ranges
from train.engine.options import Runtime
from train.scoring.overlap import Metric


@dataclass(frozen=True)
class UseRun:
    run: Positional[Path]
    """A run folder."""
    decoding: Any = None
    family: Any = None
    runtime: Runtime = field(default_factory=Runtime)
    cell: str | None = None
    """FILE.py:CLASS, for a run that was trained with your own cell. The file is executed."""
    weights: Weights = "float32"
    """On a CPU, bfloat16 and int8 are faster than float32, and slightly less exact."""


@dataclass(frozen=True)
class UseRuns(UseRun):
    together_with: tuple[Path, ...] = ()
    """Further runs, trained on the same data, to decode with as an ensemble."""


@dataclass(frozen=True)
class Generate(UseRuns):
    """Write one line of output for each input."""

    inputs: Positional[tuple[str, ...]] = ()
    """Acts, prompts, sentences, queries or dialogues. By default one a line on standard input."""
    n_best: int = 1
    """Write up to this many outputs on each line, best first, separated by tabs."""
    json: bool = False
    """Write each line as a JSON list of outputs, each with its text, score and problems."""
    best_attempt: bool = False
    """For acts: write a sentence that the corpus does not support, with a warning. --json always does."""

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))


@dataclass(frozen=True)
class Chat(UseRun):
    """Talk to a dialogue model, a line a turn. /reset starts again, and /quit leaves."""

    run: Positional[Path]
    """A run of hred, vhred, ndm, or seq2seq on dialogues."""


@dataclass(frozen=True)
class Evaluate(UseRuns):
    """Decode and score a split with a run, which is left untouched."""

    data: str | None = None
    """A corpus. By default the run's own."""
    split: Literal["test", "valid"] = "test"
    """Choose settings on valid; keep test for the final figure."""
    n_best: int | None = None
    """Outputs for each input. By default as in training: 5 for acts, where all are scored, and mostly 1."""
    metrics: tuple[Metric, ...] = ()
    """Further figures against the references. All but nist need the metrics extra, and meteor needs Java."""
    save: Path | None = None
    """Write the outputs to this new file."""
    json: bool = False
    """Print the figures as JSON."""

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))


@dataclass(frozen=True)
class Score:
    """Score any system's outputs against a split."""

    outputs: Positional[Path]
    """JSON Lines as in test.outputs.jsonl, a table of acts and outputs, or one output a line."""
    data: str
    """A corpus."""
    split: Literal["test", "valid"] = "test"
    """The split that the outputs are for."""
    seed: int = 1
    """The seed with which a single file was split."""
    task: Any = None
    """The family; seq2seq is for translations and replies. By default acts, unless the corpus shows it."""
    metrics: tuple[Metric, ...] = ()
    """Further figures against the references. All but nist need the metrics extra, and meteor needs Java."""
    json: bool = False
    """Print the figures as JSON."""
    family: Any = None


@dataclass(frozen=True)
class Plot:
    """Draw a run's learning curves, and its gates, attention or encodings."""

    run: Positional[Path]
    """A run folder."""
    input: str | None = None
    """The act or sentence to draw. By default one from the run's test outputs."""
    out: Path | None = None
    """The folder for the pictures. By default the run's."""
    cell: str | None = None
    """FILE.py:CLASS, for a run that was trained with your own cell. The file is executed."""


@dataclass(frozen=True)
class Doctor:
    """Show versions and back ends, and check each kernel against the reference on this machine."""
