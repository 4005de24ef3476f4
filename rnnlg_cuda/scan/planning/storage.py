"""Chooses the nodes that a pass stores. All others are computed again wherever they are used."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.nodes import FLOAT, Node
from rnnlg_cuda.scan.planning.nests import Task
from rnnlg_cuda.scan.sizes import varies


def _beneath(x: Node) -> Node:
    return _beneath(x.args[0]) if x.op in ("arrange", "slice", "detach", "custom") else x


def must_store(x: Node, keeping: bool) -> Iterator[Node]:
    """`keeping` is for forward, which keeps what would be costly for backward to compute again."""
    if x.op in ("product", "cat", "shear", "scatter", "cumsum", *g.REDUCTIONS):
        yield x
    if x.op in ("product", "reshape", "shear"):
        yield x.args[0]
    # What is compared with its own maximum must not be computed twice, with another rounding.
    repeated = x.op in ("arrange", "gather") and x.size > x.args[0].size > 1
    if ((x.op == "max" and x.dtype == FLOAT) or repeated) and _beneath(x.args[0]).args:
        yield _beneath(x.args[0])
    # A value for each source and unit, as in additive attention, is cheaper to redo than to keep.
    is_large = varies(x.size) and len(g.long_axes(x.shape)) > 1
    if keeping and x.op in g.FUNCTIONS and x.size > 1 and not is_large:
        yield x


def tasks_of(x: Node, definition: Node | None = None) -> list[Task]:
    """Those that fill a stored node. An input is filled with its `definition`."""
    if x.op in g.REDUCTIONS:
        return [Task(x.op, x.args[0], x, x.shape, axis=x.detail)]
    if x.op == "cumsum":
        return [Task(x.op, x.args[0], x, x.shape, axis=x.detail[0], backwards=x.detail[1])]
    if x.op == "scatter":
        (base, index, new), (axis, how) = x.args, x.detail
        return [Task("set", base, x, x.shape), Task(how, new, x, x.shape, axis=axis, places=index)]
    if x.op == "cat":
        origin = (0,) * len(x.shape)
        return [Task("set", piece, x, x.shape, g.resized(origin, x.detail, at)) for piece, at in g.parts(x)]
    return [Task("set", definition or x, x, x.shape)]


def smaller_to_keep(
    derived: Sequence[Node], forward: Collection[Node], stored: Collection[Node], free: Collection[Node]
) -> list[Node]:
    """Forward's values that are smaller than the stored ones which backward needs only for them.

    A neuron's potential, for one, is a sum of several arrays. `free` are kept in any case.
    """
    needed = g.ordered(derived, stored.__contains__)
    readers = Counter(arg for x in needed if x not in stored for arg in set(x.args))
    cost: dict[Node, int] = {}  # of what is kept for this node alone
    choice: dict[Node, list[Node]] = {}
    for x in filter(forward.__contains__, needed):
        if x in stored:
            cost[x], choice[x] = 0 if x in free else x.size, []
            continue
        own = [arg for arg in dict.fromkeys(x.args) if readers[arg] == 1]
        cost[x], choice[x] = sum(cost[arg] for arg in own), [y for arg in own for y in choice.pop(arg)]
        if x.op in g.SIGNATURES and cost[x] > x.size:
            cost[x], choice[x] = x.size, [x]
    return [y for chosen in choice.values() for y in chosen]
