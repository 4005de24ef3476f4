"""Cuts one pass into GPU kernels, by what depends on what.

    tiled      No product lies between a state and the next. One kernel takes all steps, and a program owns
               some units, or a head and some of its values.
    grouped    One kernel takes all steps. A program owns 16 rows, and holds all weights.
    stepped    Each step launches a kernel for each product that waits for another. What follows it is its
               epilogue if units need nothing of each other, and otherwise a kernel with a program a row.

Work that needs no state, or that no state needs, leaves the loop if it would stand in the way.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.nodes import Node
from rnnlg_cuda.scan.planning.nests import Address, Nest, Store, Value, fused
from rnnlg_cuda.scan.planning.plan import Plan
from rnnlg_cuda.scan.planning.splits import MOST_PIECES, Split, candidates
from rnnlg_cuda.scan.planning.stages import Stage, Work, as_stages, downstream, upstream, work_of
from rnnlg_cuda.scan.sizes import SOURCES, Shape, evaluate

ANY_ORDER, ALL_STEPS, ONE_STEP = "any order", "all steps", "one step"
VECTOR_TILE, MATRIX_TILE, NARROWEST = 128, 1024, 16  # in elements. 16 floats are two sectors of memory
GROUP, PRODUCT_ROWS = 16, 32  # rows in a tile, with resident weights and with streamed ones
MOST_TILES = 65_535  # along a grid's second axis
USUAL_SOURCES = dict.fromkeys(SOURCES, 64)  # only to size tiles


@dataclass
class Kernel:
    """A program takes `rows` rows, and `blocks` turns of the first loops of each nest, which have `sizes`."""

    kind: str
    items: list[Nest | int]  # an integer is a product
    sizes: Shape = ()
    blocks: Shape = ()
    rows: int = 1
    head: list[Nest] = field(default_factory=list)  # the next step's first nests

    @property
    def tiles(self) -> Shape:
        return tuple(-(-size // block) for size, block in zip(self.sizes, self.blocks, strict=True))

    @property
    def nests(self) -> list[Nest]:
        return [item for item in (*self.items, *self.head) if isinstance(item, Nest)]

    @property
    def products(self) -> list[int]:
        return [item for item in self.items if isinstance(item, int)]


Phase = Kernel | list[Kernel] | int  # one launch, those of each step, or a product for all tokens


def padded(size: int) -> int:
    return 1 << (evaluate(size, USUAL_SOURCES) - 1).bit_length()


def elements(nest: Nest, blocks: Shape = ()) -> int:
    """That a program has in one row of this nest."""
    return math.prod([*blocks, *map(padded, nest.sizes[len(blocks) :])])


def _blocks(sizes: Shape, nests: Sequence[Nest]) -> Shape:
    """Outer loops give way first."""
    target = VECTOR_TILE if all(len(nest.sizes) == 1 for nest in nests) else MATRIX_TILE
    blocks = [*map(padded, sizes)]
    for axis in range(len(sizes)):
        is_innermost = any(store.address.strides[axis] == 1 for nest in nests for store in nest.stores)
        least = NARROWEST if is_innermost else 1
        while blocks[axis] > least and max(elements(nest, tuple(blocks)) for nest in nests) > target:
            if 2 * math.prod(Kernel("", [], sizes, tuple(blocks)).tiles) > MOST_TILES:
                break
            blocks[axis] //= 2
    return tuple(blocks)


def _finest(nests: Sequence[Nest]) -> tuple[Split, Shape, list[list[Nest]]] | None:
    """The split that gives the most programs, with its blocks and the nests as it has them."""
    best, most = None, 1
    for split in candidates(nests):
        if (admitted := split.admit_linked(nests)) is not None:
            blocks = _blocks(split.sizes, [piece for pieces in admitted for piece in pieces])
            if (count := math.prod(Kernel("", [], split.sizes, blocks).tiles)) > most:
                best, most = (split, blocks, admitted), count
    return best


def _by_rows(kind: str, nests: Sequence[Nest]) -> Kernel:
    """Short rows share a program."""
    largest = max([1, *map(elements, nests)])
    return Kernel(kind, list(nests), rows=min(max(VECTOR_TILE // largest, 1), GROUP))


class Cutting:
    """`unread` are the states that the step only writes. They tie no step to the next."""

    def __init__(self, plan: Plan, backward: bool) -> None:
        self.plan, self.backward = plan, backward
        used = set(g.ordered(plan.results, plan.given.__contains__))
        self.unread = {("state", i) for i, x in enumerate(plan.graph.state) if x not in used}
        self.works = self._needed([self._untied(work) for work in plan.works[backward]])
        carried: set[Hashable] = {("state", i) for i, x in enumerate(plan.graph.state) if x in used}
        self.late = downstream(self.works, carried)
        self.core = self.late & upstream(self.works, carried)
        self.early = upstream(self.works, self.late) - self.late
        self.recurrent = [w.what for w in self.works if isinstance(w.what, int) and w.writes in self.core]

    def product(self, number: int) -> Node:
        x = self.plan.products[number]
        return self.plan.backs[x] if self.backward else x

    def _untied(self, work: Work) -> Work:
        """An unread state's value before the pass is an array of its own, and no store waits for its load."""
        if isinstance(work.what, int):
            return work
        nest, (store,) = work.what, work.what.stores
        values = nest.values[: store.value + 1] if work.writes in self.unread else nest.values
        values = [
            v._replace(detail=v.detail._replace(array=("first", v.detail.array[1])))
            if v.op == "load" and v.detail.array in self.unread
            else v
            for v in values
        ]
        return work_of(replace(nest, values=values))

    def _needed(self, works: Sequence[Work]) -> list[Work]:
        ends: set[Hashable] = {work.writes for work in works if not isinstance(work.writes, Node)}
        ends.update(self.plan.grads.values())
        if not self.backward:
            ends.update(*(work.reads for work in self.plan.works[1]))
        needed = upstream(works, ends)
        return [work for work in works if work.writes in needed]

    def _around(self, before: set[Hashable], loop: Phase, after: Sequence[Work]) -> list[Phase]:
        def apart(works: Sequence[Work]) -> Iterator[Phase]:
            return (
                stage if isinstance(stage, int) else _by_rows(ANY_ORDER, stage) for stage in as_stages(works)
            )

        return [*apart([work for work in self.works if work.writes in before]), loop, *apart(after)]

    def _outside(self, with_norms: bool) -> tuple[set[Hashable], set[Hashable]]:
        """The arrays that are made before the loop and after it, because of products and perhaps norms."""

        def is_in_the_way(work: Work) -> bool:
            if isinstance(work.what, int):
                return True
            return with_norms and len(work.what.sizes) == 1 and work.what.reduced is not None

        seeds = {work.writes for work in self.works if work.writes not in self.core and is_in_the_way(work)}
        return upstream(self.works, seeds & self.early), downstream(self.works, seeds - self.early)

    def _stages(self, with_norms: bool) -> tuple[set[Hashable], list[Stage], list[Work]]:
        before, after = self._outside(with_norms)
        inside = [work for work in self.works if work.writes not in before | after]
        return before, as_stages(inside), [work for work in self.works if work.writes in after]

    def grouped(self) -> list[Phase]:
        before, stages, after = self._stages(with_norms=True)
        items = [item for stage in stages for item in ([stage] if isinstance(stage, int) else stage)]
        return self._around(before, Kernel(ALL_STEPS, items, rows=GROUP), after)

    def tiled(self) -> list[Phase]:
        core = {
            n: w.what for n, w in enumerate(self.works) if w.writes in self.core and isinstance(w.what, Nest)
        }
        if (finest := _finest(list(core.values()))) is None:
            before, stages, after = self._stages(with_norms=False)
            nests = [nest for stage in stages if isinstance(stage, list) for nest in stage]
            return self._around(before, _by_rows(ALL_STEPS, nests), after)
        split, blocks, admitted = finest
        inside, kernel = dict(zip(core, admitted, strict=True)), Kernel(ALL_STEPS, [], split.sizes, blocks)
        before, later = self._outside(with_norms=False)
        after = []
        # In the order of their last writers, so that each array comes after all that it is made from.
        arrays = [*dict.fromkeys(work.writes for work in reversed(self.works))][::-1]
        for array in [array for array in arrays if array not in self.core | self.early]:
            writers = {n: work for n, work in enumerate(self.works) if work.writes == array}
            waits = array in later or any(work.reads & later for work in writers.values())
            if waits or not self._admit(split, writers, inside, partial=True):
                later.add(array)
                after += writers.values()
            elif (nest := inside[number := next(iter(writers))][0]).reduced in range(len(blocks)):
                inside[number][0], finish = _in_parts(nest, kernel.tiles[nest.reduced or 0])
                later.add(array)
                after.append(work_of(finish))
        for array in [array for array in reversed(arrays) if array in self.early]:
            writers = {n: work for n, work in enumerate(self.works) if work.writes == array}
            if array not in before and not self._admit(split, writers, inside, partial=False):
                before |= upstream(self.works, {array})
        kernel.items = [*fused([nest for number in sorted(inside) for nest in inside[number]])]
        return self._around(before, kernel, after)

    @staticmethod
    def _admit(split: Split, works: dict[int, Work], inside: dict[int, list[Nest]], partial: bool) -> bool:
        admitted = split.admit([work.what for work in works.values() if isinstance(work.what, Nest)], partial)
        inside.update(zip(works, admitted or (), strict=False))
        return admitted is not None

    def stepped(self) -> list[Phase]:
        """A step's first nests end the last kernel of the step before, which saves them a launch."""
        before, (head, *stages), after = self._stages(with_norms=True)
        assert isinstance(head, list)  # it reads the state
        kernels: list[Kernel] = []
        products: list[int] = []
        for stage in stages:
            if isinstance(stage, list):
                kernels += self._with_epilogue(products, stage, head if stage is stages[-1] else [])
                products = []
            elif self.product(stage).args[0] in map(self.product, products):
                kernels += self._bare(products)
                products = [stage]
            else:
                products.append(stage)
        return self._around(before, kernels, after)

    def _bare(self, products: Sequence[int]) -> list[Kernel]:
        """Columns enough for about a program on each multiprocessor at B = 64."""
        kernels: list[Kernel] = []
        for number in products:
            N = self.product(number).size
            if kernels and kernels[-1].sizes == (N,) and len(kernels[-1].items) < MOST_PIECES:
                kernels[-1].items.append(number)
            else:
                columns = min(max(padded(N) // 64, NARROWEST), 64)
                kernels.append(Kernel(ONE_STEP, [number], (N,), (columns,), PRODUCT_ROWS))
        return kernels

    def _with_epilogue(self, products: list[int], nests: list[Nest], head: list[Nest]) -> list[Kernel]:
        results, both = [*map(self.product, products)], [*nests, *head]

        def kernel(sizes: Shape, blocks: Shape, admitted: list[list[Nest]]) -> Kernel:
            own, ahead = (
                [n for ns in part for n in ns] for part in (admitted[: len(nests)], admitted[len(nests) :])
            )
            return Kernel(ONE_STEP, [*own], sizes, blocks, head=ahead)

        for split in candidates(both) if all(len(nest.sizes) == 1 for nest in both) else ():
            (units,) = split.sizes
            if any(x.size % units for x in results) or sum(x.size for x in results) > units * MOST_PIECES:
                continue
            split.written.update(results)
            split.owners.update(dict.fromkeys(results, frozenset({(1,)})))
            if (admitted := split.admit_linked(both)) is not None:
                made = kernel((units,), (NARROWEST,), admitted)
                return [replace(made, items=[*products, *made.items], rows=PRODUCT_ROWS)]
        if (finest := _finest(both)) is not None:
            return [*self._bare(products), kernel(finest[0].sizes, *finest[1:])]
        return [*self._bare(products), replace(_by_rows(ONE_STEP, both), items=[*nests], head=head)]


def _in_parts(nest: Nest, tiles: int) -> tuple[Nest, Nest]:
    """A reduction across tiles: the nest that stores each tile's part, and the one that joins the parts."""
    (store,) = nest.stores
    whole = store.address.array
    assert isinstance(whole, Node)
    parts = g.node("parts", [whole], (tiles, whole.size))
    load = Value("load", (), Address(parts, whole.dtype, (), (whole.size, 1)), whole.dtype, frozenset({0, 1}))
    joined = Store(store.how, Address(whole, whole.dtype, (), (0, 1)), 0)
    own = replace(nest, stores=[store._replace(address=store.address._replace(array=parts))])
    return own, Nest((tiles, whole.size), reduced=0, values=[load], stores=[joined])
