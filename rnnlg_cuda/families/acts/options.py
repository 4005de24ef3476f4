"""The options that a run keeps, for the models of dialogue acts."""

from dataclasses import dataclass
from typing import Literal

from rnnlg_cuda.options import Architecture, SlotDecoding, check_ranges


@dataclass(frozen=True)
class ActArchitecture(Architecture):
    """The network."""

    gates_see_act: bool = False
    """For sclstm: the original toolkit's variant, whose gates also read what is left of the act."""


@dataclass(frozen=True)
class ActDecoding(SlotDecoding):
    """How sentences are found and ranked."""

    beam: int = 30
    """Prefixes kept at each step of beam search."""
    candidates: int = 30
    """For acts: sentences generated for each, to be ranked. No more outputs than this can be asked for."""
    rerank: Literal["all", "categorical", "none"] = "all"
    """For acts: the slot errors that count against a candidate. The toolkit counts categorical ones."""
    backward_weight: float = 1.0
    """For acts: the weight of a backward language model's score in the ranking, if the run has one."""
    classifier_weight: float = 0.1
    """For acts: the weight of an act classifier's score in the ranking, if the run has one."""
    consensus: float = 0.0
    """For acts: the weight in the ranking of what a candidate shares with the others."""
    first_beam: int | None = None
    """For acts: what a beam this narrow finds ranks first, if it has no fault; 0 for no such search. By
    default training decides, on the validation split."""

    def __post_init__(self) -> None:
        super().__post_init__()
        weight = 0, 1000
        check_ranges(
            self,
            candidates=(1, 1000),
            first_beam=(0, 1000),
            max_length=(34, 5000),
            backward_weight=weight,
            consensus=weight,
            classifier_weight=weight,
        )
