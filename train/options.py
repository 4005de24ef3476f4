"""Each command's options. The flags and their help are built from these, so no torch here."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.options import Architecture, Decoding, check_ranges
from train.baselines import HdcOptions, KnnOptions, NgramOptions, TemplateOptions
from train.recipe import MAX_SEED, Recipe, Runtime


@dataclass(frozen=True)
class Train:
    """Train a neural generator, then decode and score the test split."""

    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out, or else the latest under runs/, with the options that it was given."""
    overwrite: bool = False
    """Replace the run in --out."""
    n_best: int = 5
    """Outputs written and scored for each test act."""
    recipe: Recipe = field(default_factory=Recipe)
    architecture: Architecture = field(default_factory=Architecture)
    decoding: Decoding = field(default_factory=Decoding)
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))
        if self.resume and self.overwrite:
            raise InputError("choose one of --resume and --overwrite")


@dataclass(frozen=True, kw_only=True)
class Fit:
    data: str | None = None
    """restaurant, hotel, laptop, tv, e2e, a folder, a file, or several with commas. By default the demo."""
    share: float = 1.0
    """Use this leading share of the training and validation splits."""
    seed: int = 1
    """Decides random choices, and the split of a single file."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the run in --out."""
    n_best: int = 5
    """Outputs written and scored for each test act."""
    baseline: KnnOptions | NgramOptions | TemplateOptions | HdcOptions

    def __post_init__(self) -> None:
        check_ranges(self, seed=(0, MAX_SEED), n_best=(1, 1000))


@dataclass(frozen=True, kw_only=True)
class Knn(Fit):
    """Baseline: reuse the sentences of the most similar act."""

    baseline: KnnOptions = field(default_factory=KnnOptions)


@dataclass(frozen=True, kw_only=True)
class Ngram(Fit):
    """Baseline: class-based n-gram models."""

    baseline: NgramOptions = field(default_factory=NgramOptions)


@dataclass(frozen=True, kw_only=True)
class Template(Fit):
    """Baseline: fill in rules from a file that you write."""

    baseline: TemplateOptions


@dataclass(frozen=True, kw_only=True)
class Hdc(Fit):
    """Baseline: the corpus's own handcrafted sentences."""

    baseline: HdcOptions = field(default_factory=HdcOptions)


@dataclass(frozen=True)
class Generate:
    """Write a sentence for each act, one a line."""

    run: Positional[Path]
    """A run folder."""
    acts: Positional[tuple[str, ...]] = ()
    """Acts, such as "inform(name='Seven Days';food=Chinese)". By default one a line on standard input."""
    n_best: int = 1
    """Write up to this many sentences on each line, best first, separated by tabs."""
    together_with: tuple[Path, ...] = ()
    """Further runs, trained on the same data, to decode with as an ensemble."""
    decoding: Decoding = field(default_factory=Decoding)
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))


@dataclass(frozen=True)
class Evaluate:
    """Decode and score a split with a run, which is left untouched."""

    run: Positional[Path]
    """A run folder."""
    data: str | None = None
    """A corpus. By default the run's own."""
    split: Literal["test", "valid"] = "test"
    """Choose settings on valid; keep test for the final figure."""
    n_best: int = 5
    """Outputs scored for each act."""
    together_with: tuple[Path, ...] = ()
    """Further runs, trained on the same data, to decode with as an ensemble."""
    save: Path | None = None
    """Write the outputs to this new file."""
    json: bool = False
    """Print the figures as JSON."""
    decoding: Decoding = field(default_factory=Decoding)
    runtime: Runtime = field(default_factory=Runtime)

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
    json: bool = False
    """Print the figures as JSON."""


@dataclass(frozen=True)
class Report:
    """Show how a corpus is read, and what could not be delexicalised."""

    data: str | None = None
    """A corpus. By default the demo."""
    seed: int = 1
    """Decides the split of a single file."""


@dataclass(frozen=True)
class Counterfeit:
    """Make pseudo data for a target domain, by swapping a source domain's slots for ones of like kind."""

    source: str
    """The corpus whose sentences are used."""
    target: str
    """The corpus whose slots and values are used."""
    out: Path
    """A new folder, for --data."""
    share: float = 1.0
    """Take slots and values from this leading share of the target only."""
    seed: int = 1
    """Decides the swaps."""


@dataclass(frozen=True)
class Import:
    """Convert a model saved by the original RNNLG toolkit into a run."""

    model_file: Positional[Path]
    """The original's pickle, gzipped or not."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    vocab: Path | None = None
    """Its vocabulary. By default the file that the model names, or else the toolkit's own."""
    features: Path | None = None
    """Its feat_template.txt. By default the one beside the vocabulary, or else the toolkit's own."""


@dataclass(frozen=True)
class Plot:
    """Draw a run's learning curves, and its gates or attention over one sentence."""

    run: Positional[Path]
    """A run folder."""
    act: str | None = None
    """The act to draw. By default one from the run's test outputs."""
    out: Path | None = None
    """The folder for the pictures. By default the run's."""


@dataclass(frozen=True)
class Doctor:
    """Show versions and back ends, and check each kernel against the reference on this machine."""
