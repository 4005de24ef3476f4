"""Emits one nest as C++ loops over vectors."""

from collections.abc import Sequence

from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.emitters import text
from rnnlg_cuda.scan.graph.nodes import FUNCTIONS, INT, REDUCTIONS
from rnnlg_cuda.scan.planning.nests import LINE, Address, Nest, Store, Value
from rnnlg_cuda.scan.planning.plan import Plan

SMALLEST_TILED, TOTALS = 256, 8  # the multiply-adds of a nest; the vectors that a tile sums into
JAM = 32  # the columns that are reduced side by side


def _vector(dtype: str) -> str:
    return "ivec" if dtype == INT else "vec"


def _splat(number: str, dtype: str) -> str:
    return f"{'isplat' if dtype == INT else 'splat'}({number})"


def _identity(store: Store) -> str:
    return _splat(text.identity(store), store.address.dtype)


class Loops:
    """A reduced loop is innermost, so that its totals stay in registers. Each value is computed in the
    outermost loop that it can be: the compiler cannot move a load past stores that might alias it."""

    def __init__(self, plan: Plan, nest: Nest, block: int | None = None, number: int = 0) -> None:
        """In a `block`, the first loop goes from `begin` to `end`. `number` is its place in the run."""
        self.block, self.number = block, number
        self.plan, self.nest, self.lanes = plan, nest, nest.contiguous()
        running = [store for store in nest.stores if store.how == "cumsum"]
        self.totalled = nest.serial[0] if running else nest.reduced
        self.order = sorted(
            range(len(nest.sizes)), key=lambda loop: (loop == self.totalled, loop == self.lanes)
        )

    def bounds(self, loop: int) -> tuple[str, str]:
        return ("begin", "end") if loop == 0 and self.block else ("0", sizes.text(self.nest.sizes[loop]))

    def result(self, k: int, total: str) -> str:
        """Stores a finished reduction."""
        store = self.nest.stores[k]
        at = text.pointer(self.plan, store.address)
        if self.block and self.nest.reduced == 0:
            at = " + ".join([f"partial{self.number}_{k}[block]", *text.steps(store.address)])
        if self.nest.reduced == self.lanes:
            return f"*({at}) = across({total}, op::{store.how});"
        return self.store_at(at, store.address, total)

    def lines(self) -> list[str]:
        nest, plain = self.nest, text.block("", self.level(0))
        if not nest.is_a_contraction() or nest.size < SMALLEST_TILED or self.lanes is None:
            return plain
        if self.lanes == nest.reduced:
            return text.block("", self.tiled())
        wide = f"{sizes.text(nest.sizes[self.lanes])} >= LANES"
        return text.block(f"if ({wide})", self.tiled()) + text.block("else", plain)

    def tile(self) -> dict[int, int]:
        """How many turns of one or two outer loops a tile takes. Along the lanes, a turn is a vector."""
        nest, outer = self.nest, self.order[:-1]
        lengths = (self.block or nest.sizes[0], *nest.sizes[1:])
        long = [loop for loop in outer if lengths[loop] > 1] or outer
        loops = sorted(long, key=lambda loop: (loop == self.lanes, min(lengths[loop], 4)))[-2:]
        room = max(TOTALS // len(nest.stores), 1)
        most = (4, max(room // 4, 1)) if len(loops) == 2 else (min(room, 4),)
        turns = [(lengths[loop] + 7) // 8 if loop == self.lanes else lengths[loop] for loop in loops]
        return dict(zip(loops, map(min, most, turns), strict=True))

    def tiled(self) -> list[str]:
        """Keeps several totals in registers, so that they share loads and none waits for its last addition.

        A tile that would pass the end moves back instead, and computes a few of the same totals again.
        """
        nest, tile, (*outer, reduced) = self.nest, self.tile(), self.order
        place = "".join(f"[t{loop}]" for loop in tile)
        shape = "".join(f"[{count}]" for count in tile.values())

        def in_the_tile(lines: list[str]) -> list[str]:
            for loop, count in reversed(tile.items()):
                step, end = self.step(loop), self.bounds(loop)[1]
                start = f"const int64_t i{loop} = lesser(first{loop} + t{loop} * {step}, {end} - {step});"
                head = f"UNROLLED for (int t{loop} = 0; t{loop} < {count}; ++t{loop})"
                lines = text.block(head, [start, *lines])
            return lines

        body = [self.declared(number, value) for number, value in enumerate(nest.values)]
        for k, store in enumerate(nest.stores):
            term = f"first(n, v{store.value}, 0.f)" if self.lanes == reduced else f"v{store.value}"
            body.append(f"r{k}{place} += {term};")
        lines = [f"vec r{k}{shape} = {{}};" for k in range(len(nest.stores))]
        if self.lanes != reduced:
            lines.insert(0, "constexpr int64_t n = LANES;")
        lines += self.loop(reduced, in_the_tile(body))
        lines += in_the_tile([self.result(k, f"r{k}{place}") for k in range(len(nest.stores))])
        for loop in reversed(outer):
            if loop in tile:
                step = f"{tile[loop]} * {self.step(loop)}"
                lines = text.block(self.head(loop, f"first{loop}", step), lines)
            else:
                lines = self.loop(loop, lines)
        return lines

    def step(self, loop: int) -> str:
        return "LANES" if loop == self.lanes else "1"

    def head(self, loop: int, counter: str, step: str) -> str:
        begin, end = self.bounds(loop)
        return f"for (int64_t {counter} = {begin}; {counter} < {end}; {counter} += {step})"

    def loop(self, loop: int, body: list[str]) -> list[str]:
        if loop in self.nest.serial:
            return text.block(text.plain_loop(self.nest, loop, "int64_t"), body)
        head = self.head(loop, f"i{loop}", self.step(loop))
        return text.block(head, [self.width(loop), *body] if loop == self.lanes else body)

    def width(self, loop: int) -> str:
        """Declares n, the number of lanes that are left of a loop."""
        if loop == 0 and self.block and self.block % LINE:
            return "const int64_t n = end - i0;"
        size = sizes.text(self.nest.sizes[loop])
        whole = "" if sizes.varies(self.nest.sizes[loop]) else f"{size} % LANES == 0 ? LANES : "
        return f"const int64_t n = {whole}{size} - i{loop};"

    def level(self, depth: int) -> list[str]:
        nest = self.nest
        lines = [
            self.declared(number, value)
            for number, value in enumerate(nest.values)
            if max([0, *(self.order.index(loop) + 1 for loop in value.loops)]) == depth
        ]
        if depth == len(self.order):
            return lines + [
                line for k, store in enumerate(nest.stores) for line in self.innermost(f"r{k}", store)
            ]
        loop = self.order[depth]
        if loop == self.lanes and self.can_jam():
            return lines + self.jammed()
        inside = self.loop(loop, self.level(depth + 1))
        if loop != self.totalled:
            return lines + inside
        totals = [(k, store) for k, store in enumerate(nest.stores) if store.how in text.JOINS]
        lines += [f"{_vector(store.address.dtype)} r{k} = {_identity(store)};" for k, store in totals]
        return lines + inside + [self.result(k, f"r{k}") for k, store in totals if store.how in REDUCTIONS]

    def can_jam(self) -> bool:
        """Whether the nest reduces columns, and what it would then compute again for each row is cheap."""
        nest, lanes, reduced = self.nest, self.lanes, self.nest.reduced
        if lanes is None or reduced in (None, lanes) or nest.sizes[lanes] % JAM or nest.size < SMALLEST_TILED:
            return False
        repeated = (v for v in nest.values if lanes in v.loops and reduced not in v.loops)
        return not any(value.op in (*FUNCTIONS, "div") for value in repeated)

    def jammed(self) -> list[str]:
        """The last two loops, several vectors of columns at a time, so that their additions overlap."""
        nest, (lanes, reduced) = self.nest, self.order[-2:]
        totals = [(k, store) for k, store in enumerate(nest.stores) if store.how in REDUCTIONS]

        def in_the_tile(lines: list[str]) -> list[str]:
            head = f"UNROLLED for (int t = 0; t < {JAM} / LANES; ++t)"
            return text.block(head, [f"const int64_t i{lanes} = column + t * LANES, n = LANES;", *lines])

        values = list(enumerate(nest.values))
        of_rows = [self.declared(n, v) for n, v in values if reduced in v.loops and lanes not in v.loops]
        body = [self.declared(n, v) for n, v in values if lanes in v.loops]
        body += [line for k, store in enumerate(nest.stores) for line in self.innermost(f"r{k}[t]", store)]
        lines = [
            *(f"{_vector(store.address.dtype)} r{k}[{JAM} / LANES];" for k, store in totals),
            *in_the_tile([f"r{k}[t] = {_identity(store)};" for k, store in totals]),
            *self.loop(reduced, of_rows + in_the_tile(body)),
            *in_the_tile([self.result(k, f"r{k}[t]") for k, _ in totals]),
        ]
        return text.block(self.head(lanes, "column", str(JAM)), lines)

    def declared(self, number: int, value: Value) -> str:
        return f"const {_vector(value.dtype)} v{number} = {self.value(value)};"

    def innermost(self, total: str, store: Store) -> list[str]:
        found, address = f"v{store.value}", store.address
        if store.how not in text.JOINS:
            if store.how == "add":
                found = f"op::sum({self.load(address, store.args)}, {found})"
            return [self.store(address, store.args, found)]
        if self.totalled == self.lanes:
            found = f"first(n, {found}, {text.identity(store)})"
        lines = [f"{total} = op::{text.JOINS[store.how]}({total}, {found});"]
        return [*lines, self.store(address, (), total)] if store.how == "cumsum" else lines

    def value(self, value: Value) -> str:
        if value.op == "load":
            return self.load(value.detail, value.args)
        if value.op == "load_within":
            found = text.within(self.plan, value)
            if self.lanes is None:
                return f"splat({found})"
            return f"by_lane(i{self.lanes}, n, [&](int64_t i{self.lanes}) {{ return {found}; }})"
        if value.args:
            return text.operation(value)
        number = _splat(text.number(value), value.dtype)
        if self.lanes not in value.loops:
            return number
        return f"{number} + op::to_int(counting())" if value.dtype == INT else f"{number} + counting()"

    def stride(self, address: Address) -> int:
        return 0 if self.lanes is None else address.strides[self.lanes]

    def in_lane(self, address: Address, lookups: Sequence[int]) -> str | None:
        """The element of `lane`, if each lane looks up a place of its own."""
        if not any(self.lanes in self.nest.values[lookup].loops for lookup in lookups):
            return None
        at = text.pointer(self.plan, address, [f"v{lookup}[lane]" for lookup in lookups])
        return f"*({at} + lane * {sizes.text(self.stride(address))})"

    def load(self, address: Address, lookups: Sequence[int]) -> str:
        if element := self.in_lane(address, lookups):
            return f"by_lane<{_vector(address.dtype)}>(0, n, [&](int64_t lane) {{ return {element}; }})"
        at = text.pointer(self.plan, address, [f"v{lookup}[0]" for lookup in lookups])
        forms = {0: _splat(f"*({at})", address.dtype), 1: f"load({at}, n)"}
        return forms.get(stride := self.stride(address), f"gather({at}, {sizes.text(stride)}, n)")

    def store(self, address: Address, lookups: Sequence[int], value: str) -> str:
        if element := self.in_lane(address, lookups):
            return f"each_lane(n, {value}, [&](int64_t lane, auto x) {{ {element} = x; }});"
        at = text.pointer(self.plan, address, [f"v{lookup}[0]" for lookup in lookups])
        return self.store_at(at, address, value)

    def store_at(self, at: str, address: Address, value: str) -> str:
        forms = {0: f"*({at}) = ({value})[0];", 1: f"store({at}, n, {value});"}
        return forms.get(stride := self.stride(address), f"scatter({at}, {sizes.text(stride)}, n, {value});")
