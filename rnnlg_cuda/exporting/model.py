"""What is exported: one step as a graph, and the C types through which the caller meets it."""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.scan.graph.nodes import Node
from rnnlg_cuda.scan.sizes import Shape, concrete

# Halves are passed as floats, and complex numbers as pairs of them.
C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.bool: "bool",
    torch.uint8: "uint8_t",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.uint64: "uint64_t",
}


class Status(enum.IntEnum):
    """What the exported functions return."""

    OK = 0
    BAD_INDEX = 1
    DIVISION_BY_ZERO = 2
    FAILED_CHECK = 3
    BAD_LENGTH = 4
    NO_CONTEXT = 5


class Port(NamedTuple):
    """A tensor that the caller passes, gets or holds."""

    name: str
    dtype: torch.dtype
    shape: Shape  # as the cell sees it, with symbols for lengths
    node: Node | None  # that reads it, or for an output that makes it


class Counter(NamedTuple):
    """A Python number in the state."""

    name: str
    start: float
    following: str  # as C

    @property
    def dtype(self) -> torch.dtype:
        return torch.int64 if isinstance(self.start, int) else torch.float64


class Draw(NamedTuple):
    node: Node
    kind: str  # one of `record.DRAWS`
    shape: Shape
    share: float | None  # of ones, for "bernoulli"


class Length(NamedTuple):
    name: str
    least: int
    most: int


class Field(NamedTuple):
    """A member of the state's struct. With no size, it is not an array."""

    name: str
    dtype: torch.dtype
    size: int | None = None


@dataclass
class Model:
    xs: list[Port]
    state: list[Port]
    context: list[Port]
    outputs: list[Port]
    ends: list[Node]  # what each tensor of the state becomes
    status: Node | None  # if a step can fail
    first: list[Tensor]  # the state's tensors after a reset
    counters: list[Counter]
    formulas: dict[Node, str]  # the inputs that are Python numbers, as C
    draws: list[Draw]
    constants: dict[Node, Any]  # as `interpret` takes them
    sizes: dict[int, int]  # the example's, which are the greatest
    lengths: dict[int, Length]  # those of the symbols that the caller sets

    def count(self, shape: Shape) -> int:
        return math.prod(concrete(shape, self.sizes))

    def results(self) -> list[Node]:
        outputs = [port.node for port in self.outputs if port.node is not None]
        return [*outputs, *self.ends, *([] if self.status is None else [self.status])]
