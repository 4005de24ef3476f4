"""The classes that a family's runs are built from."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from rnnlg_cuda.core.network import Network


class AnyCodec(Protocol):
    """What a run learnt from its corpus besides weights, such as a vocabulary or the scale of its values."""

    @property
    def sizes(self) -> Any:
        """What the networks are built from."""

    def to_json(self) -> dict[str, Any]:
        """Any vocabulary goes under "tokens"."""

    @classmethod
    def from_json(cls, data: Any) -> Self: ...


CodecT = TypeVar("CodecT", bound=AnyCodec)
DecodingT = TypeVar("DecodingT")


class Parts(Generic[CodecT, DecodingT]):
    """The side of a `Family` that a `Bundle` needs."""

    networks: ClassVar[Mapping[str, type[Network]]]  # each name is also a module of `reference.models`
    codec: type[CodecT]
    decoding: type[DecodingT]  # a frozen dataclass, whose fields are the keywords of `Generator.generate`

    def model_of(self, names: Sequence[str]) -> str:
        """The command that trains these networks."""
        return names[0]
