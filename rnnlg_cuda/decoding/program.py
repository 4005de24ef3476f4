"""A search's step, compiled: its forward stages as C++ or CUDA, and what PyTorch does once ahead of them."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu import frozen, scan, search
from rnnlg_cuda.kernels.cuda import search as cuda_search
from rnnlg_cuda.kernels.signatures.scan import ROW, STATE, WEIGHT, Layout
from rnnlg_cuda.nn.packing import Packing, packings_of
from rnnlg_cuda.ops import backends
from rnnlg_cuda.ops.watching import readable, watch
from rnnlg_cuda.scan import stages
from rnnlg_cuda.scan.emitters import cpp, cuda_step
from rnnlg_cuda.scan.execution.inputs import Inputs, shaped
from rnnlg_cuda.scan.frontend.record import refs
from rnnlg_cuda.scan.frontend.step import PROBES, Step
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.binding import bind
from rnnlg_cuda.scan.graph.interpret import interpret
from rnnlg_cuda.scan.graph.lower import Lowered
from rnnlg_cuda.scan.graph.nodes import Node
from rnnlg_cuda.scan.loop import Order
from rnnlg_cuda.scan.planning.plan import Plan
from rnnlg_cuda.scan.planning.verify import verify_plan
from rnnlg_cuda.scan.refusal import Refusal
from rnnlg_cuda.scan.sizes import BATCH, Values, concrete

BY_THE_BATCH = "what it computes for one hypothesis depends on the others, or on their number"
MOST_LAYOUTS = 1024


class Program:
    """The step's x is the tokens, and so is the first tensor of its state, which it passes on unread."""

    def __init__(self, step: Step, device_type: str = "cpu") -> None:
        if any(
            dtype == torch.float64 and shape for dtype, shape in zip(step.dtypes, step.shapes, strict=True)
        ):
            raise Refusal("it reads a float64 tensor", "use float32")
        if step.shapes[0] != (BATCH,):
            raise Refusal(
                "it joins, splits or counts its hypotheses, so its code would depend on their number"
            )
        lowered = bind(step._replace(constant=range(len(step.shapes))))
        graph = lowered.graph
        if graph.conditions:
            raise Refusal("it branches on a tensor's values", "use torch.where")
        if lowered.each_step:
            raise Refusal("it draws random numbers", "call eval() on modules that have dropout")
        if step.complex or any(len(y.shape) != 2 or y.dtype != g.FLOAT for y in graph.outputs):
            raise Refusal("its state is complex, or its logits are not floats of the shape (N,V)")
        self._lowered, self._arguments = _fed_back(lowered), step.arguments
        self._origins = _origins(self._lowered)
        self._check_rows(step)
        try:
            self._plan = plan = Plan(self._lowered.graph, frozenset(), own_products=True, trains=False)
        except RecursionError:
            raise Refusal("it has too long a chain of operations") from None
        verify_plan(plan)
        self.on_gpu = not backends.is_native(device_type)
        self.by_token = [self._needs_only_the_token(x) for x in plan.products]
        self.source = cuda_step.source(plan, self.by_token) if self.on_gpu else cpp.source(plan)
        stages.show("The source", [self.source])
        self._ahead = [x for x in plan.inputs if x not in self._origins]
        # The weights that may be packed once: no argument and no changing number goes into them.
        steady = {
            x for x in plan.inputs if x.kind == WEIGHT and min(self._origins[x], default=0) >= step.arguments
        }
        self._steady = {x: sorted(self._origins[x]) for x in plan.inputs if x in steady}
        self._read_ahead = set(g.ordered(self._ahead))
        self._start()

    def _start(self) -> None:
        """All that belongs to this process."""
        self.path = cuda_search.program(self.source, True).path if self.on_gpu else scan.prepare(self.source)
        self._inputs = Inputs(self._lowered)
        self._layouts: dict[tuple[int, ...], Layout] = {}
        self._packed: WeakKeyDictionary[Packing, dict[Node, tuple[list[Any], Tensor]]] = WeakKeyDictionary()

    def __getstate__(self) -> Any:
        """The nodes go first, each after its arguments, or pickle would recurse as deep as the graph is."""
        own = "path", "_inputs", "_layouts", "_packed"
        return g.ordered(self._plan.results), {
            name: part for name, part in vars(self).items() if name not in own
        }

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1])
        self._start()

    def _needs_only_the_token(self, product: Node) -> bool:
        inputs = [x for x in g.ordered([product]) if x.op == "input"]
        return all(x.kind < ROW or x is self._lowered.graph.state[0] for x in inputs)

    def _check_rows(self, step: Step) -> None:
        """The work ahead of the loop sees one row for each input, where the plain search has one for
        each hypothesis. So each of its rows must come from that row alone. Made-up numbers show that."""
        if any(
            x.kind != ROW and any(0 <= n < step.arguments for n in made) for x, made in self._origins.items()
        ):
            raise Refusal(BY_THE_BATCH)
        random, sizes, rows = torch.Generator().manual_seed(0), PROBES[1], [5, 2, 2]
        tensors = [
            (torch.rand(concrete(shape, sizes), generator=random) + 0.5 * (not dtype.is_floating_point)).to(
                dtype
            )
            for shape, dtype in zip(step.shapes, step.dtypes, strict=True)
        ]
        inputs, numbers = Inputs(self._lowered), [number.marker(0) for number in step.numbers]
        some = [tensor[rows] if i < step.arguments else tensor for i, tensor in enumerate(tensors)]
        try:
            whole = inputs(tensors, numbers, sizes, Order(1))
            part = inputs(some, numbers, {**sizes, BATCH: len(rows)}, Order(1))
        except (IndexError, RuntimeError):  # the numbers did not suit an operation
            return
        for x, found in part.items():
            expected = whole[x].reshape(sizes[BATCH], -1)[rows] if x.kind == ROW else whole[x]
            if not torch.allclose(found.reshape(expected.shape), expected, 1e-2, 1e-2, equal_nan=True):
                raise Refusal(BY_THE_BATCH)

    def layout(self, sizes: Values) -> Layout:
        key = tuple([size for symbol, size in sizes.items() if symbol != BATCH])
        if (layout := self._layouts.get(key)) is None:
            if len(self._layouts) >= MOST_LAYOUTS:
                self._layouts = {}
            layout = self._layouts[key] = self._plan.layout(self.source, sizes)
        return layout

    def bound(self, tensors: Sequence[Tensor], numbers: Sequence[Any], sizes: Values) -> search.Step:
        """Does the work ahead of the loop. The step's `tensors` have one row for each input."""
        packed, stale = ({}, {}) if self.on_gpu else self._frozen_weights(tensors)
        made = self._inputs(tensors, numbers, sizes, Order(1), unwanted=packed.keys() - self._read_ahead)
        if self._ahead:
            given = {x: shaped(x, tensor, sizes, sizes[BATCH]) for x, tensor in made.items()}
            found = interpret(self._ahead, given, sizes, tensors[0].new_empty(0, dtype=torch.float32))
            for x, tensor in zip(self._ahead, found, strict=True):
                made[x] = tensor.expand(1, sizes[BATCH], *tensor.shape[2:]) if x.kind == ROW else tensor
        for x, (packing, watches) in stale.items():
            weight = made[x].contiguous()
            packed[x] = frozen.pack(readable(weight), frozen.Layout(), packing.format), packing.format
            if all(watches):
                self._packed.setdefault(packing, {})[x] = watches, packed[x][0]
        inputs = [packed[x][0] if x in packed else made[x].contiguous() for x in self._plan.inputs]
        addresses = [readable(tensor).data_ptr() for tensor in inputs]
        formats = [packed[x.args[1]][1] if x.args[1] in packed else 0 for x in self._plan.products]
        state = self._inputs.state(tensors)[1 : len(self._lowered.template.state)]
        return search.Step(self.layout(sizes), state, inputs, addresses, formats, self.by_token)

    def token_tables(self, inputs: Sequence[Tensor], tokens: Tensor, sizes: Values) -> dict[int, Tensor]:
        """Each product that depends on the token alone, by its number, with a row for each of `tokens`."""
        pairs, token = zip(self._plan.inputs, inputs, strict=True), self._lowered.graph.state[0]
        given = {x: shaped(x, tensor, sizes, 1) for x, tensor in pairs if x.kind < ROW}
        given[token] = shaped(token, tokens, sizes, len(tokens))
        products = {n: x for n, x in enumerate(self._plan.products) if self.by_token[n]}
        found = interpret(list(products.values()), given, sizes, tokens.new_empty(0, dtype=torch.float32))
        return {
            n: table[0].expand(len(tokens), -1).contiguous() for n, table in zip(products, found, strict=True)
        }

    def interpreted(
        self, inputs: Sequence[Tensor], tokens: Tensor, state: Sequence[Tensor], sizes: Values
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The logits and the new state, by the graph in float64. The others are as `bound` gives them."""
        graph, N, like = self._lowered.graph, len(tokens), tokens.new_empty(0, dtype=torch.float64)
        carried = zip(graph.state, (tokens, *state, like.new_zeros(N)), strict=False)  # and a fault's code
        given = {
            x: shaped(x, tensor.double() if tensor.is_floating_point() else tensor, sizes, N)
            for x, tensor in (*zip(self._plan.inputs, inputs, strict=True), *carried)
        }
        found = interpret([*graph.outputs, *graph.ends[1 : 1 + len(state)]], given, sizes, like)
        rows = [y[0].expand(N, *y.shape[2:]).reshape(N, -1) for y in found]
        return torch.cat(rows[: len(graph.outputs)], dim=1).float(), tuple(rows[len(graph.outputs) :])

    def _frozen_weights(
        self, tensors: Sequence[Tensor]
    ) -> tuple[dict[Node, tuple[Tensor, int]], dict[Node, Any]]:
        """Those whose packed copies are up to date, with their formats; and those to be packed, with their
        watches. In float32 a weight whose writes cannot be seen is treated as if it were not frozen."""
        packings, packed, stale = (
            [None] * self._arguments + packings_of(list(tensors[self._arguments :])),
            {},
            {},
        )
        for x, numbers in self._steady.items():
            if not (packing := next(filter(None, [packings[n] for n in numbers]), None)):
                continue
            watches, copy = self._packed.get(packing, {}).get(x, ((), None))
            if copy is not None and all(w.holds(tensors[n]) for w, n in zip(watches, numbers, strict=True)):
                packed[x] = copy, packing.format
            elif all(watches := [watch(tensors[n]) for n in numbers]) or packing.weights != "float32":
                stale[x] = packing, watches
        return packed, stale


def _fed_back(lowered: Lowered) -> Lowered:
    """The token becomes a part of the state. As x it has served to split each product with [x, h] in two."""
    graph = lowered.graph
    xs = {x: graph.state[0] for x, source in graph.sources.items() if source.value in lowered.template.xs}
    assert graph.state[0].kind == STATE
    results = g.substituted([*graph.outputs, *graph.ends], xs)
    sources = {x: source for x, source in graph.sources.items() if x not in xs}
    outputs, ends = results[: len(graph.outputs)], results[len(graph.outputs) :]
    return lowered._replace(graph=graph._replace(sources=sources, outputs=outputs, ends=ends))


def _origins(lowered: Lowered) -> dict[Node, set[int]]:
    """For each input, the step's tensors that it is made from; and -1 if a changing number goes into it."""
    made_from = {number: {number} for number in range(lowered.template.tensors)}

    def union(numbers: Iterable[int]) -> set[int]:
        return set[int]().union(*(made_from[number] for number in numbers))

    for operation in lowered.once:
        made_from |= dict.fromkeys(
            operation.results, union(refs(operation)) | {-1 for _ in operation.numbers()}
        )
    return {x: made_from[source.value] for x, source in lowered.graph.sources.items()}
