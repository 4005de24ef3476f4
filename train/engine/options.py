"""The options of the commands that make runs. Light to import: neither torch nor the flag parser."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.options import Architecture, Precision, check_ranges
from rnnlg_cuda.text.lexicon import Unit

MAX_SEED = 2**63 - 1


@dataclass(frozen=True)
class Runtime:
    """Where and how the work runs."""

    fused: bool = False
    """Demand the fused kernels, or fail with the cause. By default they are used where they work."""
    no_fused: bool = False
    """Use plain PyTorch."""
    reference: bool = False
    """Train with the NumPy reference, in float64."""
    device: str | None = None
    """cpu, cuda or cuda:N. By default a GPU, if there is one that can run the kernels."""
    no_graphs: bool = False
    """On a GPU, launch each kernel from Python, without CUDA graphs."""
    precision: Precision | None = None
    """Of the matrix products. By default a saved run's own, and float32 for a new one."""

    def __post_init__(self) -> None:
        if self.fused + self.no_fused + self.reference > 1:
            raise InputError("choose one of --fused, --no-fused and --reference")
        if self.reference and self.precision not in (None, "float32"):
            raise InputError(f"--reference runs in float64, not {self.precision}")


@dataclass(frozen=True)
class Data:
    """What is learnt from."""

    data: str | None = None
    """A public corpus's name, a folder or a file. By default a small built-in demo."""
    share: float = 1.0
    """Use this leading share of the training and validation splits."""
    seed: int = 1
    """Decides the initial weights, the batches, dropout, and the split of a single file."""

    def __post_init__(self) -> None:
        check_ranges(self, seed=(0, MAX_SEED))

    @property
    def reading(self) -> dict[str, Any]:
        """What else decides how the corpus is read."""
        return {}


@dataclass(frozen=True)
class Recipe(Data):
    """What is learnt, and how."""

    epochs: int | None = None
    """By default the model's own number, or more for a small corpus."""
    batch_size: int = 32
    """Examples in each update, over all processes."""
    learning_rate: float | None = None
    """The peak of the one-cycle schedule. By default the model's own."""
    weight_decay: float = 0.01
    """AdamW's."""
    ensemble: int = 1
    """Train this many generators, and decode with them together."""
    init: Path | None = None
    """Start from this run of the same model, which is left untouched."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(
            self,
            epochs=(1, 10**5),
            batch_size=(1, 10**6),
            learning_rate=(1e-9, 10),
            weight_decay=(0, 10),
            ensemble=(1, 64),
        )

    @property
    def fine_tunes(self) -> bool:
        """Whether it continues a run by another objective than likelihood. Then only the generators learn,
        on that run's corpus by default, and the starting point competes with the epochs."""
        return False


@dataclass(frozen=True)
class TokenRecipe(Recipe):
    """What is learnt, and how."""

    min_count: int = 2
    """Tokens seen less often are unknown, and never generated."""
    word_vectors: Path | None = None
    """A text file of vectors of the hidden size, from which the embeddings start."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, min_count=(1, 10**6))


@dataclass(frozen=True)
class TextRecipe(TokenRecipe):
    """What is learnt, and how."""

    tokens: Unit | None = None
    """words splits punctuation off, and compounds only from a word's ends; spaces keeps the text's own
    tokens; subwords are learnt from the training split. By default words, or the corpus's."""
    max_vocabulary: int = 30_000
    """Only this many of the commonest tokens are known."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, max_vocabulary=(1, 10**6))


class Schedule(NamedTuple):
    """What training does unless the recipe says otherwise."""

    epochs: int
    peak_rate: float
    fewest_updates: int  # a small corpus gets more epochs


@dataclass(frozen=True)
class MakeRun:
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the run in --out."""
    n_best: int = 1
    """Outputs written for each test input."""
    recipe: Data = field(default_factory=Data)

    def __post_init__(self) -> None:
        check_ranges(self, n_best=(1, 1000))

    @property
    def is_baseline(self) -> bool:
        """Whether the model has no network to train."""
        return True


@dataclass(frozen=True)
class Train(MakeRun):
    """A family's subclass narrows the fields' types, and holds all of a model's defaults."""

    SCHEDULE: ClassVar[Schedule]

    resume: bool = False
    """Continue the run in --out, or else the latest under runs/, with the options that it was given."""
    recipe: Recipe = field(default_factory=Recipe)
    architecture: Architecture = field(default_factory=Architecture)
    decoding: Any = None
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.overwrite:
            raise InputError("choose one of --resume and --overwrite")

    @property
    def is_baseline(self) -> bool:
        return False

    @property
    def schedule(self) -> Schedule:
        return self.SCHEDULE
