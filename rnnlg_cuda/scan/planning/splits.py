"""Finds loops along which a row's work falls into tiles that need nothing of each other.

Such a loop is over units, heads or a matrix state's values. It is the first in each nest that has been split.
Element e of an array then belongs to the turn `e // stride % size`, in every nest that touches the array.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

from rnnlg_cuda.scan.planning.nests import Address, Nest, Value
from rnnlg_cuda.scan.sizes import Shape, varies

MOST_PIECES = 8  # such as gates, into which a long nest is cut
Owner = tuple[int, ...] | None  # the stride of each split loop, or None if tiles would share elements


def _stride(nest: Nest, address: Address, loop: int) -> int | None:
    stride = address.strides[loop]
    period = stride * nest.sizes[loop]
    if not stride or any(step % period for step in address.lookups):
        return None
    others = [
        (size, step)
        for n, (size, step) in enumerate(zip(nest.sizes, address.strides, strict=True))
        if n != loop
    ]
    inner = sum(address.offsets) % period + sum((size - 1) * step for size, step in others if step % period)
    return stride if inner < stride else None


def _owners(nest: Nest, count: int) -> Iterator[tuple[Hashable, Owner]]:
    sheared = {value.detail[0] for value in nest.values if value.op == "load_within"}
    for address in (*nest.loads(), *(store.address for store in nest.stores)):
        strides = tuple(_stride(nest, address, loop) or 0 for loop in range(count))
        yield address.array, strides if all(strides) and address not in sheared else None


def _reordered(nest: Nest, first: Sequence[int]) -> Nest:
    order = [*first, *(loop for loop in range(len(nest.sizes)) if loop not in first)]

    def moved(loop: int | None) -> int | None:
        return None if loop is None else order.index(loop)

    def address(old: Address) -> Address:
        return old._replace(strides=tuple(old.strides[loop] for loop in order))

    def value(old: Value) -> Value:
        detail = old.detail
        if old.op == "load":
            detail = address(detail)
        elif old.op == "position":
            detail = moved(detail[0]), detail[1]
        elif old.op == "load_within":
            detail = address(detail[0]), moved(detail[1]), moved(detail[2]), *detail[3:]
        return old._replace(detail=detail, loops=frozenset(map(order.index, old.loops)))

    return replace(
        nest,
        sizes=tuple(nest.sizes[loop] for loop in order),
        reduced=moved(nest.reduced),
        serial=tuple(map(order.index, nest.serial)),
        values=[*map(value, nest.values)],
        stores=[store._replace(address=address(store.address)) for store in nest.stores],
    )


def _pieces(nest: Nest, size: int) -> list[Nest]:
    """A plain loop over all gates, as one for each gate."""
    is_plain = len(nest.sizes) == 1 and nest.reduced is None and nest.shares
    if not is_plain or any(value.op in ("position", "load_within") for value in nest.values):
        return [nest]
    if nest.size % size or nest.size > size * MOST_PIECES or nest.size == size:
        return [nest]

    def piece(start: int) -> Nest:
        def address(old: Address) -> Address:
            shift = start * old.strides[0]
            return old._replace(offsets=(*old.offsets, shift)) if shift else old

        values = [v._replace(detail=address(v.detail)) if v.op == "load" else v for v in nest.values]
        stores = [store._replace(address=address(store.address)) for store in nest.stores]
        return replace(nest, sizes=(size,), values=values, stores=stores)

    return [piece(start) for start in range(0, nest.size, size)]


class Split:
    """The nests of one kernel, as they are admitted to it. `written` are arrays that it is known to write."""

    def __init__(self, sizes: Shape, written: Collection[Hashable]) -> None:
        self.sizes, self.written = sizes, set(written)
        self.owners: dict[Hashable, frozenset[Owner]] = {}

    def admit(self, nests: Sequence[Nest], partial: bool = False) -> list[list[Nest]] | None:
        """All or none. Each comes back with the split loops first, perhaps in pieces.

        With `partial`, they may reduce along a split loop. The caller must keep readers of that result out.
        """
        owners, admitted = dict(self.owners), list[list[Nest]]()
        written = self.written | {store.address.array for nest in nests for store in nest.stores}
        for nest in nests:
            admitted.append([])
            for piece in _pieces(nest, self.sizes[0]) if len(self.sizes) == 1 else [nest]:
                if (found := self._turned(piece, owners, written, partial)) is None:
                    return None
                admitted[-1].append(found)
        self.owners, self.written = owners, written
        return admitted

    def _turned(
        self, nest: Nest, owners: dict[Hashable, frozenset[Owner]], written: set[Hashable], partial: bool
    ) -> Nest | None:
        count = len(self.sizes)
        for loops in permutations([n for n in range(len(nest.sizes)) if n not in nest.serial], count):
            is_across = nest.reduced in loops
            if tuple(nest.sizes[loop] for loop in loops) != self.sizes or (is_across and not partial):
                continue
            turned, claimed = _reordered(nest, loops), dict[Hashable, frozenset[Owner]]()
            totals = {store.address.array for store in nest.stores if is_across}
            for array, owner in _owners(turned, count):
                if array not in totals:
                    claimed[array] = claimed.get(array, owners.get(array, frozenset())) | {owner}
            if all(
                len(all_) == 1 and None not in all_ for array, all_ in claimed.items() if array in written
            ):
                owners.update(claimed)
                return turned
        return None

    def admit_linked(self, nests: Sequence[Nest]) -> list[list[Nest]] | None:
        """As `admit`, but each next nest shares an array with the earlier ones, if any does. That settles
        which loop is meant where two have the same size."""
        found: dict[int, list[Nest]] = {}
        waiting = sorted(range(len(nests)), key=lambda n: -len(nests[n].sizes))
        arrays = [{array for array, _ in _owners(nest, 0)} & self.written for nest in nests]
        while waiting:
            number = next((n for n in waiting if not arrays[n].isdisjoint(self.owners)), waiting[0])
            waiting.remove(number)
            if (admitted := self.admit([nests[number]])) is None:
                return None
            found[number] = admitted[0]
        return [found[number] for number in range(len(nests))]


def candidates(nests: Sequence[Nest]) -> Iterator[Split]:
    """Those worth trying: along one or two loops of the largest nest, or along a plain nest's only one."""
    written = {store.address.array for nest in nests for store in nest.stores}
    largest = max(nests, key=lambda nest: nest.size, default=Nest(()))
    if len(largest.sizes) > 1:
        fixed = [loop for loop, size in enumerate(largest.sizes) if not varies(size)]
        for loops in (*combinations(fixed, 1), *combinations(fixed, 2)):
            split = Split(tuple(largest.sizes[loop] for loop in loops), written)
            for array, owner in _owners(_reordered(largest, loops), len(loops)):
                split.owners[array] = split.owners.get(array, frozenset()) | {owner}
            yield split
    plain = {nest.size for nest in nests if len(nest.sizes) == 1 and not varies(nest.size)}
    yield from (Split((size,), written) for size in sorted(plain, reverse=True))
