"""The one path from input to output, which `Generator`, `generate`, `chat` and `evaluate` all take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.family import CUT_OFF, Candidate, CutOff, Family
from rnnlg_cuda.core.parts import CodecT, DecodingT
from rnnlg_cuda.errors import InputError


class System(ABC, Generic[CodecT, DecodingT]):
    """A trained model of some family, neural or not."""

    family: Family[CodecT, DecodingT]
    codec: CodecT

    def read(self, text: Any) -> Any:
        """One checked input, or None for a blank one. One that cannot be used raises `InputError`."""
        blank = isinstance(text, str) and not text.strip() and not self.family.reads_blank
        return None if blank else self._read(text)

    def unknown(self, read: Any) -> list[str]:
        return [] if read is None else self._unknown(read)

    def generate(self, inputs: Sequence[Any], n: int, for_scoring: bool = False) -> list[list[Any]]:
        """Up to n of the family's own outputs for each input that `read` gave, and none for a blank one."""
        return _for_each(lambda given: self._generate(given, n, for_scoring), inputs, n)

    def candidates(self, inputs: Sequence[Any], n: int) -> list[list[Candidate]]:
        """As `lines`, with each one's score and problems."""
        return [
            one or [Candidate("")] for one in _for_each(lambda given: self._described(given, n), inputs, n)
        ]

    def lines(self, inputs: Sequence[Any], n: int, for_scoring: bool = False) -> list[list[str]]:
        """Those outputs as text. A blank input gets an empty line."""
        return [list(map(self.family.as_line, one)) or [""] for one in self.generate(inputs, n, for_scoring)]

    def faults(self, candidate: Candidate) -> list[str]:
        return self.family.faults(self.codec, candidate) if candidate.problems else []

    def refusal(self, read: Any, candidate: Candidate) -> str | None:
        return self.family.refusal(self.codec, read, candidate) if candidate.problems else None

    def supported(self, read: Any, outputs: list[Candidate]) -> list[Candidate]:
        """The outputs that may be given as plain text. If there are none, an `InputError` says what to do."""
        if kept := [one for one in outputs if not self.refusal(read, one)]:
            return kept
        raise InputError(self.refusal(read, outputs[0]))

    def notices(self) -> list[str]:
        return []

    def ontology(self) -> tuple[list[str], list[str]]:
        return self.family.ontology(self.codec)

    def _read(self, text: Any) -> Any:
        return self.family.read(self.codec, text)

    def _unknown(self, read: Any) -> list[str]:
        return self.family.unknown(self.codec, read)

    def _described(self, inputs: Sequence[Any], n: int) -> list[list[Candidate]]:
        return [
            [
                Candidate(self.family.as_line(one), None, [CUT_OFF] * isinstance(one, CutOff))
                for one in outputs
            ]
            for outputs in self._generate(inputs, n, False)
        ]

    @abstractmethod
    def _generate(self, inputs: Sequence[Any], n: int, for_scoring: bool) -> list[list[Any]]: ...


class Neural(System[CodecT, DecodingT]):
    def __init__(self, bundle: Bundle[CodecT, DecodingT], cuda_graphs: bool = True) -> None:
        assert isinstance(bundle.family, Family)
        self.family, self.codec = bundle.family, bundle.codec
        self.bundle, self.cuda_graphs = bundle, cuda_graphs

    def notices(self) -> list[str]:
        return self.family.notices(self.codec)

    def _generate(self, inputs: Sequence[Any], n: int, for_scoring: bool) -> list[list[Any]]:
        generate = self.family.generate_for_scoring if for_scoring else self.family.generate
        return generate(self.bundle, inputs, n, self.cuda_graphs)

    def _described(self, inputs: Sequence[Any], n: int) -> list[list[Candidate]]:
        own = self.family.candidates(self.bundle, inputs, n, self.cuda_graphs)
        return super()._described(inputs, n) if own is None else own


class Baseline(System[CodecT, DecodingT]):
    """A model without networks, which lies wholly in its run's `config.json`."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Its part of that file: "baseline", and any "decoding"."""


def _for_each(
    write: Callable[[list[Any]], list[list[Any]]], inputs: Sequence[Any], n: int
) -> list[list[Any]]:
    if n < 1:
        raise InputError(f"the number of outputs must be at least 1, not {n}")
    outputs = iter(write([one for one in inputs if one is not None]))
    return [[] if one is None else next(outputs) for one in inputs]
