"""A corpus in three splits."""

import hashlib
from dataclasses import replace
from typing import Generic, Self, TypeVar

from rnnlg_cuda.errors import InputError

T = TypeVar("T")


class Splits(Generic[T]):
    """What every kind of corpus has. `notices` are lines for the user to see."""

    name: str
    train: list[T]
    valid: list[T]
    test: list[T]
    notices: list[str]

    @property
    def splits(self) -> dict[str, list[T]]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    def share(self, fraction: float) -> Self:
        """The leading `fraction` of train and valid, at least one example of each, and all of test."""
        if not 0 < fraction <= 1:
            raise InputError(f"the share of the corpus must be above 0 and at most 1, not {fraction}")
        train, valid = (split[: max(1, int(len(split) * fraction))] for split in (self.train, self.valid))
        return replace(self, train=train, valid=valid)  # type: ignore[type-var]

    def digest(self) -> str:
        """A hash of what training sees. The files' names, format and spacing do not affect it."""
        return hashlib.sha256(ascii(self.splits).encode()).hexdigest()


def held_out(name: str, ordered: list[T], parts: int = 10) -> tuple[list[T], list[T], list[T]]:
    """Train, valid and test, where each of the last two is one of so many parts."""
    if len(ordered) < 3:
        raise InputError(f"{name}: too few examples ({len(ordered)}) to split into train, valid and test")
    size = max(1, len(ordered) // parts)
    return ordered[: -2 * size], ordered[-2 * size : -size], ordered[-size:]
