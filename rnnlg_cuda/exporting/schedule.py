"""Puts a graph's work in order, as nests and products, and finds room for what it stores."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from rnnlg_cuda.kernels.signatures.scan import ROW
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.nodes import Node
from rnnlg_cuda.scan.planning.nests import LINE, Nest, nest_of
from rnnlg_cuda.scan.planning.stages import Work, as_stages, work_of
from rnnlg_cuda.scan.planning.storage import must_store, tasks_of

VIEWS = ("arrange", "slice", "reshape")
DEEPEST = 64  # chain of operations that is not stored on the way

Stage = Nest | Node  # loops, or a product


def of_the_context(roots: Sequence[Node]) -> list[Node]:
    """What the steps read of the work that needs only the context."""
    nodes = g.ordered(roots, lambda x: x.kind <= ROW and x.op not in VIEWS)
    return [x for x in nodes if x.kind == ROW and x.op not in VIEWS]


def _stored(nodes: Sequence[Node], roots: Sequence[Node]) -> set[Node]:
    """Whatever has several users is stored too. If they end up in its own nest, that store is dropped."""
    stored = {*roots, *(y for x in nodes for y in must_store(x, keeping=False))}
    users = Counter[Node]()
    for x in reversed(nodes):
        for arg in set(x.args):
            if x.op == "slice":  # slices of one value seldom overlap
                users[arg] = max(users[arg], 1)
            else:
                users[arg] += users[x] if x.op == "arrange" else 1
    depths: dict[Node, int] = {}
    for x in nodes:
        depths[x] = 1 + max([0, *(depths.get(arg, 0) for arg in x.args if arg not in stored)])
        if x.args and x.op not in VIEWS and (users[x] > 1 or depths[x] > DEEPEST):
            stored.add(x)
    return stored


def reads(stage: Stage) -> set[Hashable]:
    return set(stage.args) if isinstance(stage, Node) else {address.array for address in stage.loads()}


def writes(stage: Stage) -> list[Hashable]:
    return [stage] if isinstance(stage, Node) else [store.address.array for store in stage.stores]


def _prune(nest: Nest, wanted: Collection[Hashable]) -> None:
    nest.stores = [store for store in nest.stores if store.address.array in wanted]
    live = {number for store in nest.stores for number in (store.value, *store.args)}
    for number in reversed(range(len(nest.values))):
        live.update(nest.values[number].args if number in live else ())
    new = {old: number for number, old in enumerate(sorted(live))}
    nest.values = [
        nest.values[old]._replace(args=tuple(map(new.__getitem__, nest.values[old].args))) for old in new
    ]
    nest.stores = [
        store._replace(value=new[store.value], args=tuple(map(new.__getitem__, store.args)))
        for store in nest.stores
    ]


def stages_of(roots: Sequence[Node], at_hand: Collection[Node]) -> list[Stage]:
    """After them, every root is in memory. Inputs are there already, and so is what is `at_hand`."""
    everything = g.ordered(roots, at_hand.__contains__)
    nodes = [x for x in everything if x.op != "input" and x not in at_hand]
    stored = _stored(nodes, roots) | set(everything).difference(nodes)
    works = []
    for number, x in enumerate(nodes):
        if x.op == "product":
            works.append(Work(number, {x.args[0]}, x))
        elif x in stored:
            works += [work_of(nest_of(task, stored)) for task in tasks_of(x)]
    stages: list[Stage] = []
    for stage in as_stages(works):
        stages += stage if isinstance(stage, list) else [nodes[stage]]
    wanted: set[Hashable] = set(roots)
    for made in reversed(stages):
        if isinstance(made, Nest):
            _prune(made, wanted)
        wanted |= reads(made)
    return [made for made in stages if writes(made)]


def offsets(sizes: Mapping[Node, int], stages: Sequence[Stage], roots: Collection[Node]) -> dict[Node, int]:
    """A place for each array, which others may have before and after its time. An array that no stage writes
    is there from the start."""
    born: dict[Hashable, int] = {}
    last: dict[Hashable, int] = dict.fromkeys(roots, len(stages))
    for time, stage in reversed(list(enumerate(stages))):
        born |= dict.fromkeys(writes(stage), time)
        last = dict.fromkeys([*reads(stage), *writes(stage)], time) | last
    places: dict[Node, int] = {}

    def taken(time: int) -> Iterator[tuple[int, int]]:
        return ((at, at + sizes[x]) for x, at in places.items() if last.get(x, 0) >= time)

    for x in sorted(sizes, key=lambda x: born.get(x, -1)):
        place = 0
        for start, end in sorted(taken(born.get(x, -1))):
            if place + sizes[x] <= start:
                break
            place = max(place, end + -end % LINE)
        places[x] = place
    return places
