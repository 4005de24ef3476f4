"""The packed copies of one module's weights, which `rnnlg_cuda.freeze` asks for."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from rnnlg_cuda.kernels.cpu.frozen import FORMATS, Layout, cell_layouts, pack
from rnnlg_cuda.ops import backends, modes, plans
from rnnlg_cuda.ops.watching import Watch, can_watch, readable, watch

__all__ = ["FORMATS", "Frozen", "Layout", "cell_layouts"]

Matrices = Sequence[tuple[int, str, Layout]]  # each one's place among a call's tensors, name and layout


class _Snapshot:
    """Stands in for a watch where there can be none, by comparing every value."""

    def __init__(self, weight: Tensor, computed: bool) -> None:
        self._computed = computed
        self._bytes = bytearray(4 * weight.numel())
        self.values = torch.frombuffer(self._bytes, dtype=torch.float32).view(weight.shape)
        self.values.copy_(weight.detach())

    def holds(self, weight: Any) -> bool:
        """False also once a watch can take over."""
        if weight is None or type(weight) not in modes.PLAIN or not modes.is_dense(weight):
            return False
        if (
            not weight.is_cpu
            or weight.dtype not in backends.FUSED_DTYPES
            or weight.shape != self.values.shape
        ):
            return False
        if not self._computed and can_watch(weight):
            return False
        now = weight.float().contiguous()
        # Comparing with a bytearray is one memcmp, which is several times as fast as `torch.equal`.
        return self._bytes == (ctypes.c_char * len(self._bytes)).from_address(readable(now).data_ptr())


@dataclass(frozen=True, slots=True)
class _Copy:
    source: Watch | _Snapshot
    packed: Tensor


class Frozen:
    """A copy is used only while its weight is known to be unchanged, and is otherwise made again.

    A weight that cannot be watched is read in place. The narrow formats exist only as copies, and a result
    must not depend on who else holds a weight, so for them every call compares it with a snapshot.

    Copies are replaced whole and never changed, so threads need no lock.
    """

    def __init__(self, weights: str) -> None:
        self.weights, self.format = weights, FORMATS[weights]
        self.copies: dict[str, _Copy] = {}
        # Once a weight that is no parameter has changed, such weights are taken to be computed at each call,
        # as under weight norm. Watching and packing them would never be repaid.
        self._computes = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self.weights,)

    def compares_at_each_call(self) -> bool:
        return any(isinstance(copy.source, _Snapshot) for copy in self.copies.values())

    def copies_of(self, tensors: Sequence[Any], matrices: Matrices) -> list[Any] | None:
        """`tensors`, with packed copies for those that `matrices` lists. None if they are read in place."""
        found = list(tensors)
        for place, name, layout in matrices:
            copy = self.copies.get(name)
            if copy is not None and copy.source.holds(tensors[place]):
                found[place] = copy.packed
            elif self._can_pack(tensors, matrices):
                found[place] = self._pack(name, tensors[place], layout)
            else:
                return None
        return found

    def pack_ahead(self, matrices: Mapping[str, tuple[Tensor | None, Layout]]) -> None:
        """Saves the first call the work, if the CPU's kernels can run."""
        weights = [weight for weight, _ in matrices.values()]
        if not weights or weights[0] is None or not (weights[0].is_cpu and backends.is_native("cpu")):
            return
        if plans.decide(weights, torch.float32, optional=True).route == "kernel":
            self.copies_of(weights, [(i, name, matrices[name][1]) for i, name in enumerate(matrices)])

    def _can_pack(self, tensors: Sequence[Any], matrices: Matrices) -> bool:
        """A kernel takes all of its matrices in one format, so one that cannot be watched decides for all."""
        if not all(_packable(tensors[place], layout) for place, _, layout in matrices):
            return False
        weights = [tensors[place] for place, _, _ in matrices]
        return self.weights != "float32" or all(can_watch(w) and not self._is_computed(w) for w in weights)

    def _is_computed(self, weight: Any) -> bool:
        return self._computes and type(weight) is not Parameter

    def _pack(self, name: str, weight: Tensor, layout: Layout) -> Tensor:
        self._computes |= name in self.copies and type(weight) is not Parameter
        computed = self._is_computed(weight)
        source = (None if computed else watch(weight)) or _Snapshot(weight, computed)
        values = source.values if isinstance(source, _Snapshot) else readable(weight).detach()
        packed = pack(values.float().contiguous(), layout, self.format)
        if isinstance(source, Watch) or self.weights != "float32":
            self.copies[name] = _Copy(source, packed)
        else:
            self.copies.pop(name, None)  # later calls read it in place
        return packed


def _packable(weight: Tensor, layout: Layout) -> bool:
    """False also for a mistaken shape, which the operation then names."""
    if not weight.is_cpu or weight.dtype not in backends.FUSED_DTYPES:
        return False
    return weight.dim() == 2 and weight.numel() > 0 and len(weight) % layout.gates == 0
