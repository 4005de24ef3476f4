"""Puts one pass's nests and products in order, as stages.

A product is far quicker with many rows. So one that needs no state runs before the steps, with all that it
needs, and one that no state needs runs after them, with all that needs it. Both take a chunk of steps.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rnnlg_cuda.scan.planning.nests import Nest, fused

PHASES = BEFORE, RECURRENT, AFTER = range(3)

Stage = list[Nest] | int  # loops over one row, or the number of a product


class Work(NamedTuple):
    what: Nest | int
    reads: set[Hashable]
    writes: Hashable


def work_of(nest: Nest) -> Work:
    (store,) = nest.stores
    reads = {address.array for address in nest.loads()}
    if store.args:  # a scatter follows whatever fills its base
        reads.add(store.address.array)
    return Work(nest, reads, store.address.array)


def downstream(works: Sequence[Work], arrays: set[Hashable]) -> set[Hashable]:
    """These arrays, and all that are made from them."""
    found = set(arrays)
    for work in works:
        if work.reads & found:
            found.add(work.writes)
    return found


def upstream(works: Sequence[Work], arrays: set[Hashable]) -> set[Hashable]:
    """These arrays, and all that they are made from."""
    found = set(arrays)
    for work in reversed(works):
        if work.writes in found:
            found |= work.reads
    return found


def in_phases(works: Sequence[Work], state: set[Hashable]) -> list[list[Work]]:
    """Each of `works` comes after those that it needs."""
    products = {work.writes for work in works if isinstance(work.what, int)}
    early = upstream(works, products - downstream(works, state))
    late = downstream(works, products - early - upstream(works, state))
    phases: list[list[Work]] = [[] for _ in PHASES]
    for work in works:
        phase = BEFORE if work.writes in early else AFTER if work.writes in late else RECURRENT
        phases[phase].append(work)
    return phases


def as_stages(works: Sequence[Work]) -> list[Stage]:
    """A level is the nests that need no later products, and then the products that those feed."""
    ready: dict[Hashable, int] = {}  # the level from which an array can be read
    levels = []
    for work in works:
        level = max([0, *(ready.get(array, 0) for array in work.reads)])
        levels.append(level)
        ready[work.writes] = max(ready.get(work.writes, 0), level + isinstance(work.what, int))
    stages: list[Stage] = []
    for now in sorted(set(levels)):
        due = [work.what for work, level in zip(works, levels, strict=True) if level == now]
        if nests := fused([nest for nest in due if isinstance(nest, Nest)]):
            stages.append(nests)
        stages += [number for number in due if isinstance(number, int)]
    return stages
