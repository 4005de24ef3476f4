"""What every baseline offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text import Act
from train.corpora import Corpus


class Baseline(ABC):
    @classmethod
    @abstractmethod
    def fit(cls, corpus: Corpus, options: Any, seed: int) -> Self:
        """Build the baseline from a corpus and its own class of options."""

    @abstractmethod
    def generate(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        """From one to `n` outputs for each act, best first, in the form that the scorer expects.

        `readable` gives the form to show to people. `strict` raises `InputError` in place of giving a
        sentence that lacks one of the act's values.
        """

    @abstractmethod
    def unseen(self, act: Act) -> list[str]:
        """What the baseline does not know in the act, in words."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Everything that `from_json` needs, ready for `json.dump`."""

    @classmethod
    def from_json(cls, data: Any) -> Self:
        try:
            return cls._restore(data)
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the saved {cls.__name__.lower()} baseline is damaged ({error!r})") from None

    @classmethod
    @abstractmethod
    def _restore(cls, data: Any) -> Self: ...
