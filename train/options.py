"""The options of each command that trains no network. Help is built from these, so no torch here."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from rnnlg_cuda.options import AnyDecoding, check_ranges
from train.baselines import HdcOptions, KnnOptions, NgramOptions, TemplateOptions
from train.recipe import MAX_SEED, Runtime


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
    """Write one line of output for each input."""

    run: Positional[Path]
    """A run folder."""
    inputs: Positional[tuple[str, ...]] = ()
    """Acts, prompts, sentences, queries or dialogues. By default one a line on standard input."""
    n_best: int = 1
    """Write up to this many outputs on each line, best first, separated by tabs."""
    together_with: tuple[Path, ...] = ()
    """Further runs, trained on the same data, to decode with as an ensemble."""
    decoding: AnyDecoding = field(default_factory=AnyDecoding)
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))


@dataclass(frozen=True)
class Chat:
    """Talk to a dialogue model, a line a turn. /reset starts again, and /quit leaves."""

    run: Positional[Path]
    """A run of hred, vhred, ndm, or seq2seq on dialogues."""
    database: Path | None = None
    """For ndm: other entities with the same columns, as JSON or CSV."""
    decoding: AnyDecoding = field(default_factory=AnyDecoding)
    runtime: Runtime = field(default_factory=Runtime)


@dataclass(frozen=True)
class Evaluate:
    """Decode and score a split with a run, which is left untouched."""

    run: Positional[Path]
    """A run folder."""
    data: str | None = None
    """A corpus. By default the run's own."""
    split: Literal["test", "valid"] = "test"
    """Choose settings on valid; keep test for the final figure."""
    n_best: int | None = None
    """Outputs for each input. By default 5 for acts, where all are scored, and otherwise 1."""
    together_with: tuple[Path, ...] = ()
    """Further runs, trained on the same data, to decode with as an ensemble."""
    save: Path | None = None
    """Write the outputs to this new file."""
    json: bool = False
    """Print the figures as JSON."""
    decoding: AnyDecoding = field(default_factory=AnyDecoding)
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
    task: Literal["acts", "seq2seq"] | None = None
    """seq2seq for translations and replies. By default acts, unless the corpus is multi30k."""
    languages: tuple[str, ...] = ()
    """For a folder of aligned files: the source's and the target's file ending."""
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
    """Draw a run's learning curves, and its gates, attention or encodings."""

    run: Positional[Path]
    """A run folder."""
    input: Annotated[str | None, arg(aliases=["--act"])] = None
    """The act or sentence to draw. By default one from the run's test outputs."""
    out: Path | None = None
    """The folder for the pictures. By default the run's."""


@dataclass(frozen=True)
class Doctor:
    """Show versions and back ends, and check each kernel against the reference on this machine."""
