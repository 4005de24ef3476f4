"""What every baseline offers."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from rnnlg_cuda.core.system import Baseline
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.family import FAMILY
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Act
from rnnlg_cuda.families.acts.text.objects import read_act


class ActBaseline(Baseline[Codec, ActDecoding]):
    family = FAMILY

    @abstractmethod
    def sentences(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        """From one to `n` outputs for each act, best first, in the form that the scorer expects.

        `readable` gives the form to show to people. `strict` raises `InputError` in place of giving a
        sentence that lacks one of the act's values.
        """

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Everything that `from_json` needs, ready for `json.dump`."""

    def config(self) -> dict[str, Any]:
        return {"baseline": self.to_json()}

    def _read(self, text: str) -> Act:
        act = read_act(text, slots=self.ontology()[1])
        self.sentences([act], 1, strict=True)
        return act

    def _generate(self, inputs: Sequence[Act], n: int, for_scoring: bool) -> list[list[str]]:
        return self.sentences(inputs, n, readable=not for_scoring)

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
