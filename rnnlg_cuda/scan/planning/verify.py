"""Walks through a plan as its kernel will, and checks that nothing is read before all of it is written, or
outside its array."""

import math
from collections import Counter
from collections.abc import Hashable

from rnnlg_cuda.kernels.signatures.scan import GRADS, KEPT
from rnnlg_cuda.scan.graph.nodes import INT, Node
from rnnlg_cuda.scan.graph.verify import Malformed, verify_graph
from rnnlg_cuda.scan.planning.nests import Address, Nest
from rnnlg_cuda.scan.planning.plan import Plan, Stage


def verify_plan(plan: Plan) -> None:
    verify_graph([*plan.results, *plan.derived])
    forward = _Pass(plan, {*plan.given, *plan.ahead})
    forward.walk(plan.forward, backward=False)
    roles = [("output", k) for k in range(len(plan.graph.outputs))]
    if not all(map(forward.is_written, [*roles, *(("state", i) for i in range(len(plan.graph.state)))])):
        raise Malformed("a step that leaves a result unwritten")
    kept = {x for x, (area, _) in plan.places.items() if area == KEPT and forward.is_written(x)}
    backward = _Pass(plan, plan.given | kept)
    backward.walk(plan.backward, backward=True)
    if not all(backward.is_written(d) and plan.places[d][0] == GRADS for d in plan.grads.values()):
        raise Malformed("a product whose gradient is not kept")


class _Pass:
    """Sizes that vary are large primes here, which serve as well as any."""

    def __init__(self, plan: Plan, at_hand: set[Node]) -> None:
        self.plan = plan
        self.written: Counter[Hashable] = Counter({x: x.size for x in at_hand})

    def is_written(self, array: Hashable) -> bool:
        return self.written[array] == self.plan.size_of(array)

    def walk(self, stages: list[Stage], backward: bool) -> None:
        for stage in stages:
            if isinstance(stage, list):
                for nest in stage:
                    self.visit(nest)
                continue
            x = self.plan.products[stage]
            operand, result = (self.plan.grads[x], self.plan.backs[x]) if backward else (x.args[0], x)
            if not self.is_written(operand) or x in self.plan.ahead:
                raise Malformed("a product of what is not yet written")
            self.written[result] = result.size

    def visit(self, nest: Nest) -> None:
        for address in nest.loads():
            self.check(address, nest)
            # A tensor's old value is read, and so must be read before it is replaced.
            if isinstance(address.array, Node) and not self.is_written(address.array):
                raise Malformed(f"a read of a {address.array.op} that is not yet written")
            if not isinstance(address.array, Node) and self.written[address.array]:
                raise Malformed("a read of a state that is already replaced")
            if any(s.address.array == address.array and s.address != address for s in nest.stores):
                raise Malformed("a loop that reads what its other turns write")
        for number, value in enumerate(nest.values):
            if any(arg >= number for arg in value.args):
                raise Malformed("a value that is used before it is computed")
        for store in nest.stores:
            array = store.address.array
            self.check(store.address, nest)
            if (nest.values[store.value].dtype == INT) != (store.address.dtype == INT):
                raise Malformed("a store of the wrong type")
            if store.args and isinstance(array, Node) and not self.is_written(array):
                raise Malformed("a scatter into what is not yet written")
            if not store.args and store.how != "add":
                strides = zip(nest.sizes, store.address.strides, strict=True)
                self.written[array] += math.prod(size for size, stride in strides if stride)

    def check(self, address: Address, nest: Nest) -> None:
        last = sum((size - 1) * stride for size, stride in zip(nest.sizes, address.strides, strict=True))
        if not 0 <= sum(address.offsets) <= sum(address.offsets) + last < self.plan.size_of(address.array):
            raise Malformed("an address outside its array")
        if (x := self.plan.node_of(address.array)) and (x.dtype == INT) != (address.dtype == INT):
            raise Malformed("an access of the wrong type")
