"""What shared code asks of a family: the models that read and write the same things."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.parts import CodecT, DecodingT, Parts


@dataclass(frozen=True)
class Candidate:
    """An output. Among those for one input a higher `score` is likelier; it is None if the model gives none.
    `problems` says in words why the text may not be right."""

    text: str
    score: float | None = None
    problems: list[str] = field(default_factory=list)


CUT_OFF = "cut off at the length limit"


class CutOff(str):
    """An output that ran into `max_length`. Its candidate has that as a problem."""


def marked(text: str, ids: Sized, max_length: int) -> str:
    """The text of these tokens, as `Family.generate` is to give it."""
    return CutOff(text) if len(ids) + 1 == max_length else text


class Family(Parts[CodecT, DecodingT], ABC):
    """Inputs and outputs are of the family's own types. Only `read` and `as_line` deal in strings."""

    reads_blank: ClassVar[bool] = False  # whether a blank line is an input like any other

    @abstractmethod
    def read(self, codec: CodecT, text: Any) -> Any:
        """One input, from a line of text. One that cannot be used raises `InputError`."""

    def unknown(self, codec: CodecT, read: Any) -> list[str]:
        """The parts of an input that the model must do without."""
        return []

    @abstractmethod
    def generate(
        self, bundle: Bundle[CodecT, DecodingT], inputs: Sequence[Any], n: int, cuda_graphs: bool
    ) -> list[list[Any]]:
        """From one to n distinct outputs for each input, best first."""

    def generate_for_scoring(
        self, bundle: Bundle[CodecT, DecodingT], inputs: Sequence[Any], n: int, cuda_graphs: bool
    ) -> list[list[Any]]:
        """As `generate`, where the family's evaluation gives inputs or wants outputs in another form."""
        return self.generate(bundle, inputs, n, cuda_graphs)

    def candidates(
        self, bundle: Bundle[CodecT, DecodingT], inputs: Sequence[Any], n: int, cuda_graphs: bool
    ) -> list[list[Candidate]] | None:
        """The outputs of `generate` as text with their scores and problems, if the family knows any."""
        return None

    def faults(self, codec: CodecT, candidate: Candidate) -> list[str]:
        """The problems of which a person must be told, even one who asked only for the text."""
        return candidate.problems

    def refusal(self, codec: CodecT, read: Any, candidate: Candidate) -> str | None:
        """Why the output must not be given to someone who asked only for the text, and what to do."""
        return None

    def baseline(self, config: dict[str, Any]) -> Any:
        """The `Baseline` of a run that the registry's `BASELINES` gives to this family."""
        raise NotImplementedError

    def notices(self, codec: CodecT) -> list[str]:
        """What anyone who opens the run to generate should be told, once."""
        return []

    def ontology(self, codec: CodecT) -> tuple[list[str], list[str]]:
        """The act types and the slots that the run knows, if it reads acts."""
        return [], []

    def as_line(self, output: Any) -> str:
        """An output as `generate` prints it and `Generator` returns it."""
        return str(output)

    def converses(self, codec: CodecT) -> bool:
        """Whether `chat` can use the run. It gives `read` a tuple of the turns so far."""
        return False
