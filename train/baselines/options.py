"""The baselines' options. Light to import, since the command line builds its help from them."""

from dataclasses import dataclass
from pathlib import Path

from rnnlg_cuda.errors import InputError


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
        limits = {"order": (2, 20), "rho": (0, 32), "candidates": (1, 1000), "beam": (1, 1000)}
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not least <= value <= most:
                raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


@dataclass(frozen=True)
class TemplateOptions:
    """Fill in rules that you have written."""

    rules: Path
    """A file with one rule a line, such as: confirm(food=$V) -> Do you want a $V restaurant?"""


@dataclass(frozen=True)
class HdcOptions:
    """Use the corpus's own handcrafted sentences, its third column."""
