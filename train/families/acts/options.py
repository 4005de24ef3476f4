"""The commands for dialogue acts, with all their defaults."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.options import ActArchitecture, ActDecoding
from rnnlg_cuda.options import check_ranges
from train.engine.interface import Command, Interface, Scorer
from train.engine.options import Data, MakeRun, Schedule, TokenRecipe, Train

N_BEST = 5  # the benchmark scores this many outputs of each act


@dataclass(frozen=True)
class ActData(Data):
    """What is learnt from."""

    skip_bad_rows: bool = False
    """Go on past rows that cannot be read, and list them."""
    no_refit: bool = False
    """Keep the model that was measured. By default it is then fitted again, with the held-out rows too."""

    @property
    def reading(self) -> dict[str, Any]:
        return {"skip_bad_rows": True} if self.skip_bad_rows else {}


@dataclass(frozen=True)
class ActRecipe(TokenRecipe, ActData):
    """What is learnt, and how."""

    no_checker: bool = False
    """Learn no checker. Only copied values are then checked, and acts do not compose."""
    phrases: Path | None = None
    """A file that corrects the checker, with lines such as: adults only -> familyFriendly=no"""
    rerankers: tuple[Literal["backward", "classifier"], ...] = ()
    """Also train a backward language model, an act classifier or both, to rerank candidates."""
    objective: Literal["likelihood", "discriminative"] = "likelihood"
    """Discriminative training maximises expected sentence BLEU less slot errors, and needs --init."""
    gamma: float = 20.0
    """For the discriminative objective: how sharply candidates are weighted by their probability."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, gamma=(0.001, 1000))
        if self.fine_tunes and self.init is None:
            raise InputError("discriminative training starts from a trained run: give --init RUN")

    @property
    def fine_tunes(self) -> bool:
        return self.objective == "discriminative"


@dataclass(frozen=True)
class TrainActs(Train):
    SCHEDULE = Schedule(epochs=20, peak_rate=8e-3, fewest_updates=400)
    DISCRIMINATIVE_SCHEDULE = Schedule(epochs=4, peak_rate=1e-3, fewest_updates=0)

    n_best: int = N_BEST
    """Outputs written and scored for each test act."""
    recipe: ActRecipe = field(default_factory=ActRecipe)
    architecture: ActArchitecture = field(default_factory=ActArchitecture)
    decoding: ActDecoding = field(default_factory=ActDecoding)

    @property
    def schedule(self) -> Schedule:
        return self.DISCRIMINATIVE_SCHEDULE if self.recipe.fine_tunes else self.SCHEDULE


@dataclass(frozen=True)
class KnnOptions:
    """Reuse the sentences of the most similar act in the corpus."""

    use_valid: bool = True
    """Learn from the validation split as well as the training split, as the benchmark does."""


@dataclass(frozen=True)
class NgramOptions:
    """Generate from the n-gram model of the most similar class of acts."""

    order: int = 5
    """The n of the n-grams."""
    rho: int = 4
    """A class is an act type with this many of its first slots, in alphabetical order."""
    candidates: int = 20
    """Sentences generated for each class, to be reranked by slot errors."""
    beam: int = 10
    """The likeliest words considered after each prefix."""
    use_valid: bool = True
    """Learn from the validation split as well as the training split, as the benchmark does."""

    def __post_init__(self) -> None:
        check_ranges(self, order=(2, 20), rho=(0, 32), candidates=(1, 1000), beam=(1, 1000))


@dataclass(frozen=True)
class BagelOptions:
    """Order semantic stacks, then choose a phrase for each."""

    beam: int = 100
    """Paths kept at each step of the search for an order."""
    candidates: int = 20
    """Orders that are worded."""
    word_bonus: float = 0.15
    """Added to a sentence's log probability for each word, since the likeliest one is terse."""
    use_valid: bool = True
    """Learn from the validation split as well as the training split."""

    def __post_init__(self) -> None:
        check_ranges(self, beam=(1, 10**5), candidates=(1, 1000), word_bonus=(-10, 10))


@dataclass(frozen=True)
class PlannerOptions:
    """Sample plans that order and combine an act's clauses, and rank them."""

    plans: int = 300
    """Plans sampled for each act. With 1 there is nothing to rank, and the plan is a random one."""
    use_valid: bool = True
    """Learn from the validation split as well as the training split."""

    def __post_init__(self) -> None:
        check_ranges(self, plans=(1, 10**5))


@dataclass(frozen=True)
class TemplateOptions:
    """Fill in rules that you have written."""

    rules: Path
    """A file with one rule a line, such as: confirm(food=$V) -> Do you want a $V restaurant?"""


@dataclass(frozen=True)
class HdcOptions:
    """Use the corpus's own handcrafted sentences, its third column."""


@dataclass(frozen=True, kw_only=True)
class Fit(MakeRun):
    n_best: int = N_BEST
    """Outputs written and scored for each test act."""
    recipe: ActData = field(default_factory=ActData)
    baseline: KnnOptions | NgramOptions | TemplateOptions | HdcOptions | BagelOptions | PlannerOptions


@dataclass(frozen=True, kw_only=True)
class FitKnn(Fit):
    """Baseline: reuse the sentences of the most similar act."""

    baseline: KnnOptions = field(default_factory=KnnOptions)


@dataclass(frozen=True, kw_only=True)
class FitNgram(Fit):
    """Baseline: class-based n-gram models."""

    baseline: NgramOptions = field(default_factory=NgramOptions)


@dataclass(frozen=True, kw_only=True)
class FitBagel(Fit):
    """Baseline: a dynamic Bayesian network over phrases that are aligned with the act."""

    baseline: BagelOptions = field(default_factory=BagelOptions)


@dataclass(frozen=True, kw_only=True)
class FitPlanner(Fit):
    """Baseline: a sentence planner, with a ranker learnt from closeness to the references."""

    baseline: PlannerOptions = field(default_factory=PlannerOptions)


@dataclass(frozen=True, kw_only=True)
class FitTemplate(Fit):
    """Baseline: fill in rules from a file that you write."""

    baseline: TemplateOptions


@dataclass(frozen=True, kw_only=True)
class FitHdc(Fit):
    """Baseline: the corpus's own handcrafted sentences."""

    baseline: HdcOptions = field(default_factory=HdcOptions)


@dataclass(frozen=True)
class Report:
    """Show how a corpus is read, how each fact is checked, and what could not be delexicalised."""

    data: str | None = None
    """A corpus. By default the demo."""
    seed: int = 1
    """Decides the split of a single file."""
    skip_bad_rows: bool = False
    """Go on past rows that cannot be read, and list them."""
    phrases: Path | None = None
    """A file of phrases that corrects the checker."""


@dataclass(frozen=True)
class UseFlags:
    phrases: Path | None = None
    """For acts: a file of phrases that corrects the run's checker, for this command only."""


@dataclass(frozen=True)
class ScoreFlags:
    skip_bad_rows: bool = False
    """For acts: go on past the corpus's rows that cannot be read."""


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

    model_file: Path
    """The original's pickle, gzipped or not."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    vocab: Path | None = None
    """Its vocabulary. By default the file that the model names, or else the toolkit's own."""
    features: Path | None = None
    """Its feat_template.txt. By default the one beside the vocabulary, or else the toolkit's own."""


INTERFACE = Interface(
    {
        "sclstm": Command(TrainActs, summary="Train the SC-LSTM, which learns its reading gates."),
        "hlstm": Command(TrainActs, summary="Train the LSTM with heuristic gates."),
        "encdec": Command(TrainActs, summary="Train the encoder-decoder that attends over an act's slots."),
        "knn": Command(FitKnn),
        "ngram": Command(FitNgram),
        "bagel": Command(FitBagel),
        "planner": Command(FitPlanner),
        "template": Command(FitTemplate),
        "hdc": Command(FitHdc),
        "report": Command(Report, f"{__package__}.report"),
        "counterfeit": Command(Counterfeit, f"{__package__}.counterfeit"),
        "import": Command(Import, f"{__package__}.toolkit.importing", positional=True),
    },
    ActDecoding,
    flags={"generate": UseFlags, "evaluate": UseFlags, "score": ScoreFlags},
    scorer=Scorer(f"{__package__}.outputs"),
)
