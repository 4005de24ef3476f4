"""The options of the commands that train networks, with each model's defaults. No torch here."""

from dataclasses import dataclass, field
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.options import (
    Architecture,
    Decoding,
    HredLayout,
    Layout,
    LmLayout,
    NdmLayout,
    PoemDecoding,
    ReplyDecoding,
    Searching,
    Seq2seqLayout,
    TaskDecoding,
    VhredLayout,
    check_ranges,
)
from train.recipe import ActRecipe, NdmRecipe, PairRecipe, Recipe, Runtime, TextRecipe


@dataclass(frozen=True)
class Train:
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out, or else the latest under runs/, with the options that it was given."""
    overwrite: bool = False
    """Replace the run in --out."""
    n_best: int = 1
    """Outputs written for each test input. For acts, all are scored."""
    recipe: Recipe = field(default_factory=Recipe)
    architecture: Layout = field(default_factory=Layout)
    decoding: Searching = field(default_factory=Searching)
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))
        if self.resume and self.overwrite:
            raise InputError("choose one of --resume and --overwrite")


@dataclass(frozen=True)
class Acts(Train):
    n_best: int = 5
    """Outputs written and scored for each test act."""
    recipe: ActRecipe = field(default_factory=ActRecipe)
    architecture: Architecture = field(default_factory=Architecture)
    decoding: Decoding = field(default_factory=Decoding)


@dataclass(frozen=True)
class Lm(Train):
    """Train a language model of words or characters."""

    recipe: TextRecipe = field(default_factory=lambda: TextRecipe(batch_size=20, weight_decay=0.1))
    architecture: LmLayout = field(default_factory=lambda: LmLayout(200, 0.15))
    decoding: Searching = field(default_factory=lambda: Searching("sample"))


@dataclass(frozen=True)
class Seq2seq(Train):
    """Train an encoder-decoder on pairs of sentences, or on dialogues."""

    recipe: PairRecipe = field(default_factory=lambda: PairRecipe(batch_size=64, weight_decay=0.1))
    architecture: Seq2seqLayout = field(default_factory=lambda: Seq2seqLayout(256, 0.25))
    decoding: ReplyDecoding = field(default_factory=ReplyDecoding)


@dataclass(frozen=True)
class Poetry(Train):
    """Train a writer of Chinese quatrains, which plans a keyword for each line."""

    recipe: Recipe = field(default_factory=lambda: Recipe(batch_size=128, weight_decay=0.1))
    architecture: Layout = field(default_factory=lambda: Layout(160, 0.1))
    decoding: PoemDecoding = field(default_factory=PoemDecoding)


@dataclass(frozen=True)
class Hred(Train):
    """Train the hierarchical encoder-decoder on dialogues."""

    recipe: PairRecipe = field(default_factory=lambda: PairRecipe(batch_size=64, weight_decay=0.1))
    architecture: HredLayout = field(default_factory=lambda: HredLayout(160, 0.1))
    decoding: ReplyDecoding = field(default_factory=ReplyDecoding)


@dataclass(frozen=True)
class Vhred(Hred):
    """Train HRED with a latent variable, for more varied replies."""

    architecture: VhredLayout = field(default_factory=lambda: VhredLayout(160, 0.1))


@dataclass(frozen=True)
class Ndm(Train):
    """Train a task-oriented dialogue system over a database."""

    recipe: NdmRecipe = field(default_factory=lambda: NdmRecipe(weight_decay=0.1))
    architecture: NdmLayout = field(default_factory=lambda: NdmLayout(80, 0.3))
    decoding: TaskDecoding = field(default_factory=lambda: TaskDecoding(beam=30))
