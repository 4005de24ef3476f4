"""The packed weights of a frozen `Scan`."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

from rnnlg_cuda.kernels.cpu.frozen import Layout, pack
from rnnlg_cuda.kernels.signatures.scan import WEIGHT
from rnnlg_cuda.ops.frozen import Frozen
from rnnlg_cuda.ops.watching import readable, watch
from rnnlg_cuda.scan.frontend.record import refs
from rnnlg_cuda.scan.graph.lower import Lowered
from rnnlg_cuda.scan.graph.nodes import Node, ordered

Packed = dict[Node, Tensor]


class PackedWeights:
    """They are used only while each tensor that they were made from is known to be unchanged."""

    def __init__(
        self, lowered: Lowered, inputs: Sequence[Node], ahead: Sequence[Node], arguments: int
    ) -> None:
        # For each value, the step's tensors that it is made from. A number counts as an argument.
        made_from = {number: {number} for number in range(lowered.template.tensors)}
        for operation in lowered.once:
            found = {0} if operation.numbers() else set[int]()
            made_from |= dict.fromkeys(
                operation.results, found.union(*(made_from[n] for n in refs(operation)))
            )
        sources = {x: made_from.get(source.value, {0}) for x, source in lowered.graph.sources.items()}
        self.weights = {x for x in inputs if x.kind == WEIGHT}
        self.watched = sorted(set[int]().union(*(sources[x] for x in self.weights)))
        self.steady = bool(self.watched) and self.watched[0] >= arguments
        self.only_packed = frozenset(self.weights.difference(ordered(ahead)))
        self.beside = [
            x for x in inputs if x.kind != WEIGHT and sources.get(x, set()).intersection(self.watched)
        ]
        self._kept: WeakKeyDictionary[Frozen, tuple[list[Any], Packed]] = WeakKeyDictionary()

    def kept(self, frozen: Frozen | None) -> tuple[Sequence[Any], Packed]:
        return ((), {}) if frozen is None else self._kept.get(frozen, ((), {}))

    def current(self, frozen: Frozen, tensors: Sequence[Tensor]) -> tuple[Packed, list[Any] | None]:
        """The packed weights; or else watches to `pack` them under; or neither, if they are read in place."""
        if not self.steady:
            return {}, None
        watches, packed = self.kept(frozen)
        if packed and all([w.holds(tensors[i]) for w, i in zip(watches, self.watched, strict=True)]):  # noqa: C419
            return packed, None
        fresh = [watch(tensors[i]) for i in self.watched]
        return {}, None if frozen.weights == "float32" and not all(fresh) else fresh

    def pack(self, frozen: Frozen, watches: list[Any], made: Mapping[Node, Tensor]) -> Packed:
        packed = {x: pack(readable(made[x].contiguous()), Layout(), frozen.format) for x in self.weights}
        if all(watches):
            self._kept[frozen] = watches, packed
        return packed

    def substituted(self, made: dict[Node, Tensor], packed: Packed) -> dict[Node, Tensor]:
        """The kernel's own look at a watched tensor must not pass for a write."""
        made.update(packed)
        for x in self.beside:
            made[x] = readable(made[x]).clone()
        return made
