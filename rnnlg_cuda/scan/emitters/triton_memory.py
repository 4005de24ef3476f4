"""Where generated Triton keeps the arrays of one pass: see `RECORDS`."""

from collections.abc import Collection, Hashable, Sequence
from typing import cast

from rnnlg_cuda.kernels.signatures.scan import KEPT, ROW, SHARED, TOKEN
from rnnlg_cuda.kernels.signatures.schedules import RECORDS, Column
from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.emitters import text
from rnnlg_cuda.scan.emitters.triton_nests import Step
from rnnlg_cuda.scan.graph.nodes import INT, Node
from rnnlg_cuda.scan.planning.plan import Plan, width_of


class Record:
    """Arrays of a fixed size come first, each on a boundary of 16 bytes. Even widths precede odd ones, so
    that integers are aligned too."""

    def __init__(self, widths: dict[Hashable, int]) -> None:
        self.starts: dict[Hashable, tuple[int, ...]] = {}
        self.terms = [0]
        for array, width in sorted(widths.items(), key=lambda a: (sizes.varies(a[1]), a[1] % 2, a[1] % 4)):
            self.starts[array] = tuple(self.terms)
            if sizes.varies(width):
                self.terms.append(width)
            else:
                self.terms[0] += width + -width % 4

    def text(self) -> str:
        return f"({text.total(self.terms)} + 3) // 4 * 4" if self.terms[1:] else str(self.terms[0])


class Memory:
    """
    Args:
        keeping: whether there is a workspace.
        lasting: the arrays that go from one phase of the pass to another.
        local: the others that are read from memory. None stands for all, while that is being found out.
    """

    def __init__(
        self,
        plan: Plan,
        keeping: bool,
        lasting: Sequence[Node],
        local: Sequence[Node] | None,
        unread: Collection[Hashable],
    ) -> None:
        self.plan, self.unread, self.is_final = plan, unread, local is not None
        kept = [x for x, (area, _) in plan.places.items() if area == KEPT and keeping]
        arrays = {"kept": kept, "tokens": [x for x in lasting if x not in kept]}
        arrays["local"] = [x for x in local or () if x not in kept and x not in lasting]
        self.records = {name: Record({x: width_of(x) for x in xs}) for name, xs in arrays.items()}
        summed = [(i, x) for i, x in enumerate(plan.inputs) if plan.learnt[i] and x.kind in (SHARED, ROW)]
        self.records["sums"] = Record({("gradient", i): x.size for i, x in summed})

    def _record_of(self, array: Hashable) -> str | None:
        return next((name for name in RECORDS if array in self.records[name].starts), None)

    def column(self, x: Node) -> Column:
        record = self._record_of(x) or ""
        return record, self.records[record].starts[x][0]

    def measure(self, S: tuple[int, int]) -> tuple[dict[str, int], dict[int, int]]:
        def total(terms: Sequence[int]) -> int:
            return sum(sizes.evaluate(term, dict(zip(sizes.SOURCES, S, strict=True))) for term in terms)

        widths = {name: (total(record.terms) + 3) // 4 * 4 for name, record in self.records.items()}
        return widths, {array[1]: total(start) for array, start in self.records["sums"].starts.items()}  # type: ignore[index]

    def base(self, array: Hashable, step: Step) -> tuple[str, bool]:
        if name := self._record_of(array):
            which = {"local": step.slot, "sums": "(group * B + row)"}.get(name, step.token)
            record = self.records[name]
            pointer = f"({name} + {which} * ({record.text()}) + ({text.total(record.starts[array])}))"
            is_integer = isinstance(array, Node) and array.dtype == INT
            return pointer + ".to(tl.pointer_type(tl.int64))" * is_integer, True
        if isinstance(array, Node):
            if array not in self.plan.given:
                assert not self.is_final
                return "local", True
            name, kind, size = f"input{self.plan.inputs.index(array)}", array.kind, array.size
        else:
            role, number = cast(tuple[str, int], array)
            name, kind = f"{role}{number}", ROW if role in ("state", "first") else TOKEN
            size = self.plan.size_of(("state", number) if role == "first" else array)
        if kind == SHARED:
            return name, False
        return f"({name} + {'row' if kind == ROW else step.token} * ({sizes.text(size)}))", True

    def is_steady(self, array: Hashable) -> bool:
        return isinstance(array, Node) and array in self.plan.given and array.kind != TOKEN

    def wants(self, array: Hashable) -> bool:
        return not self.is_final or not isinstance(array, Node) or self._record_of(array) is not None

    def adds_up(self, array: Hashable) -> bool:
        return isinstance(array, Node) or array in self.records["sums"].starts

    def rows(self, array: Hashable, step: Step) -> str:
        """An unread state is read at a row's first step of the pass, and written at its last."""
        if array == ("resets", 0):
            return f"({step.live} & (resetting != 0))"
        if array in self.unread:
            return f"({step.live} & ({step.t} == (length - 1) * (1 - descending)))"
        if isinstance(array, tuple) and array[0] == "first":
            return f"({step.live} & ({step.t} == (length - 1) * descending))"
        return step.live
