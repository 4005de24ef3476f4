"""The ways to run a compiled cell on a GPU, and the tables that say how to launch generated Triton."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from torch import Tensor

from rnnlg_cuda.kernels.signatures.scan import KEPT, Call, Layout

Maybe = Sequence[Tensor | None]


class Situation(NamedTuple):
    """All of a call and its card that a schedule's choice of code may depend on."""

    B: int
    precision: str  # of products: "ieee", "tf32", "float16" or "bfloat16"
    shared: int  # the bytes of shared memory that a block may ask for
    clusters: bool


class Schedule(Protocol):
    """Its workspace has `kept_width` floats for each token, which it lays out as it likes."""

    name: str

    def rank(self, layout: Layout, situation: Situation) -> int | None:
        """None if it cannot serve. Where nothing is timed, the lowest runs."""

    def variant(self, layout: Layout, situation: Situation) -> str:
        """Names the code that would run, for the check at first use."""

    def describe(self, layout: Layout, situation: Situation) -> Iterable[str]: ...

    def forward(self, layout: Layout, call: Call, workspace: Tensor | None) -> list[Tensor]:
        """The outputs, and then the last state."""

    def backward(
        self, layout: Layout, call: Call, workspace: Tensor, grads: Maybe, needs: Sequence[bool]
    ) -> Maybe:
        """The gradients of the first state, and then of the inputs that `needs` marks."""


def kept_width(layout: Layout) -> int:
    """A multiple of 16 bytes, so that each token's record suits vector loads."""
    return (layout.areas[KEPT] + 3) // 4 * 4


# Generated Triton finds its arrays in records of floats. There is one for each token in `kept`, which is the
# workspace, and in `tokens`, which lasts for a pass. `local` and `sums` have a few for each row: the first
# holds what one step passes between its parts, and the second the gradients that add up over steps.
RECORDS = ("kept", "tokens", "local", "sums")
Column = tuple[str, int]  # a record, and a place in it


class Launch(NamedTuple):
    """A generated kernel. Its grid is (tiles of rows, `tiles`, groups of steps)."""

    name: str
    parameters: tuple[str, ...]
    rows: int  # in a tile
    tiles: int
    warps: int
    stages: int
    fuses: bool  # multiplications with additions
    any_order: bool  # whether its steps are independent, so that groups of them can run at once


class Steps(NamedTuple):
    """Kernels that each step launches in turn. They read their arguments from a table that `begin` fills."""

    begin: Launch
    launches: tuple[Launch, ...]


class Multiply(NamedTuple):
    """A product for all tokens at once."""

    product: int
    operand: Column
    result: Column


@dataclass(frozen=True, eq=False)
class Pass:
    source: str
    work: tuple[Launch | Steps | Multiply, ...]
    # From the lengths of the sources: each record's width, and where in `sums` each input's gradient is.
    measure: Callable[[tuple[int, int]], tuple[dict[str, int], dict[int, int]]]
    factors: dict[int, tuple[Column, Column]]  # backward, for each product: its gradient and its operand
    description: tuple[str, ...]

    @cached_property
    def parameters(self) -> frozenset[str]:
        launches = [work.begin if isinstance(work, Steps) else work for work in self.work]
        return frozenset(name for one in launches if isinstance(one, Launch) for name in one.parameters)

    @cached_property
    def has_groups(self) -> bool:
        return any(isinstance(work, Launch) and work.any_order for work in self.work)
