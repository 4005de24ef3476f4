"""The command for selective generation, with all its defaults."""

from dataclasses import dataclass, field

from rnnlg_cuda.families.selective.options import SelectiveArchitecture
from rnnlg_cuda.options import Decoding
from train.engine.interface import Command, Interface, Scorer
from train.engine.options import Schedule, TokenRecipe, Train


@dataclass(frozen=True)
class TrainSelective(Train):
    """Train a model that chooses among records, and writes about those that it chose."""

    SCHEDULE = Schedule(epochs=25, peak_rate=6e-3, fewest_updates=300)

    recipe: TokenRecipe = field(default_factory=lambda: TokenRecipe(weight_decay=0.1))
    architecture: SelectiveArchitecture = field(default_factory=lambda: SelectiveArchitecture(64, 0.1))
    decoding: Decoding = field(default_factory=Decoding)


INTERFACE = Interface(
    {"selective": Command(TrainSelective)}, Decoding, scorer=Scorer(f"{__package__}.metrics")
)
