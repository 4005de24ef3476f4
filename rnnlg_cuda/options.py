"""The options that a run keeps. The command line and its help are built from these, so no torch here."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from rnnlg_cuda.errors import InputError


def check_ranges(options: Any, **limits: tuple[float, float]) -> None:
    """Holds a dataclass's fields to their types, and the named ones to (least, most)."""
    for field in fields(options):
        name, value = field.name.replace("_", "-"), getattr(options, field.name)
        if get_origin(field.type) is Literal and value not in get_args(field.type):
            raise InputError(f"{name} must be one of {', '.join(get_args(field.type))}, not {value!r}")
        if field.type is bool and not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}")
        if field.name in limits and not (value is None and type(None) in get_args(field.type)):
            least, most = limits[field.name]
            whole = int in (field.type, *get_args(field.type))
            if not isinstance(value, int if whole else int | float) or not least <= value <= most:
                raise InputError(
                    f"{name} must be a {'whole ' * whole}number from {least} to {most}, not {value!r}"
                )


@dataclass(frozen=True)
class Architecture:
    """The network."""

    hidden: int = 80
    """The size of the recurrent state and of each embedding."""
    dropout: float = 0.2
    """The dropout rate on embeddings and outputs."""
    gates_see_act: bool = False
    """For sclstm: the original toolkit's variant, whose gates also read what is left of the act."""

    def __post_init__(self) -> None:
        check_ranges(self, hidden=(1, 8192), dropout=(0, 0.99))


@dataclass(frozen=True)
class Decoding:
    """How sentences are found and ranked."""

    decode: Literal["beam", "greedy", "sample"] = "beam"
    """Beam search, the likeliest word at each step, or sampling."""
    beam: int = 30
    """Prefixes kept at each step of beam search."""
    candidates: int = 30
    """Sentences generated for each act, to be ranked. No more outputs than this can be asked for."""
    constraint: Literal["slots", "none"] = "slots"
    """With slots, every value in the act is said, once, and no other slot is."""
    rerank: Literal["all", "categorical", "none"] = "all"
    """The slot errors that count against a candidate. The original toolkit counts categorical ones."""
    length_penalty: float = 1.0
    """Candidates rank by their log probability over their length to this power."""
    temperature: float = 1.0
    """For sampling: divides the logits."""
    top_k: int = 10
    """For sampling: draw among this many of the likeliest allowed words; 0 for all."""
    sample_seed: int = 0
    """For sampling: the same seed and act give the same sentences."""
    max_length: int = 100
    """The most tokens in a sentence. Training raises it to fit the corpus."""
    backward_weight: float = 1.0
    """The weight of a backward language model's score in the ranking, if the run has one."""
    classifier_weight: float = 0.1
    """The weight of an act classifier's score in the ranking, if the run has one."""

    def __post_init__(self) -> None:
        check_ranges(
            self,
            beam=(1, 1000),
            candidates=(1, 1000),
            length_penalty=(0, 10),
            temperature=(0.001, 1000),
            top_k=(0, 10**6),
            sample_seed=(0, 2**63),
            max_length=(34, 5000),
            backward_weight=(0, 1000),
            classifier_weight=(0, 1000),
        )
