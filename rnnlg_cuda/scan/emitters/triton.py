"""Emits Triton: the kernels of one pass, as `planning.launches` has cut it.

All rows of a program are at the same position t. A row that is shorter than that stands still, so in reverse
it starts late. A kernel that takes one step finds its arguments in a table, so that a CUDA graph of such
launches serves any later call. The table's first entry, plus `offset`, is the number of the step.
"""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from rnnlg_cuda.kernels.signatures.scan import WEIGHT
from rnnlg_cuda.kernels.signatures.schedules import RECORDS, Launch, Multiply, Pass, Steps
from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.emitters import triton_products as products
from rnnlg_cuda.scan.emitters.triton_memory import Memory
from rnnlg_cuda.scan.emitters.triton_nests import Program, Step, type_of
from rnnlg_cuda.scan.graph.nodes import Node
from rnnlg_cuda.scan.planning.launches import ALL_STEPS, ANY_ORDER, ONE_STEP, Cutting, Kernel, Phase, elements
from rnnlg_cuda.scan.planning.nests import Nest

HEADER = [
    "import triton",
    "import triton.language as tl",
    "",
    "from rnnlg_cuda.kernels.triton import operations as op",
]
INTEGERS = ("offset", "T", "B", "S0", "S1", "descending", "ragged", "resetting")
MOST_CARRIED, MOST_CARRIED_BESIDE_WEIGHTS = 48, 16  # elements of a thread
# Where nothing goes through memory between steps, the loads of later ones wait in shared memory.
MOST_PREFETCHED, PREFETCHED_BYTES = 3, 40 * 1024


def _kernels(phase: Phase) -> list[Kernel]:
    return [] if isinstance(phase, int) else [phase] if isinstance(phase, Kernel) else phase


def _warps(kernel: Kernel) -> int:
    if kernel.products and kernel.kind == ONE_STEP:
        return 4
    largest = kernel.rows * max([1, *(elements(nest, kernel.blocks) for nest in kernel.nests)])
    # More of a matrix for each thread keeps more of its sums within a warp.
    per_warp = 128 if all(len(nest.sizes) < 2 for nest in kernel.nests) else 256
    return min(max(largest // per_warp, 4 if kernel.products else 1), 8)


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}".rstrip() for line in lines]


class Emitter:
    """Each kernel is written twice. The draft shows which arrays have to be in memory at all."""

    def __init__(self, cutting: Cutting, phases: list[Phase], keeping: bool, precision: str) -> None:
        self.cutting, self.plan, self.phases, self.precision = cutting, cutting.plan, phases, precision
        self.prefix = "backward" if cutting.backward else "forward"
        self.memory = Memory(self.plan, keeping, (), None, cutting.unread)
        kernels = [kernel for phase in phases for kernel in _kernels(phase)]
        self.drafts = {id(kernel): self._program(kernel, set()) for kernel in kernels}
        loaded = set().union(*(draft.loaded for draft in self.drafts.values()))
        arrays = [x for x in self._arrays() if x not in self.plan.given]
        uses = Counter(x for phase in phases for x in self._used_by(phase))
        uses.update(self.plan.grads.values())
        lasting = [x for x in arrays if uses[x] > 1]
        self.memory = Memory(self.plan, keeping, lasting, [x for x in arrays if x in loaded], cutting.unread)
        self.types = dict(self._pointers())
        self.lines, self.count = list(HEADER), 0

    def _arrays(self) -> list[Node]:
        """In an order that repeats, so that the source does."""
        stores = (
            s for phase in self.phases for k in _kernels(phase) for nest in k.nests for s in nest.stores
        )
        arrays = [*(work.writes for work in self.cutting.works), *(store.address.array for store in stores)]
        return [x for x in dict.fromkeys(arrays) if isinstance(x, Node)]

    def _used_by(self, phase: Phase) -> set[Hashable]:
        if isinstance(phase, int):
            return {(x := self.cutting.product(phase)), x.args[0]}
        drafts = [self.drafts[id(kernel)] for kernel in _kernels(phase)]
        return set().union(*(draft.loaded | draft.stored for draft in drafts))

    def _pointers(self) -> Iterator[tuple[str, str]]:
        graph = self.plan.graph
        yield "lengths", "tl.int64"
        yield from ((name, "tl.float32") for name in ("resets0", *RECORDS))
        roles: dict[str, list[Node]] = {
            "state": graph.state,
            "first": graph.state,
            "output": graph.outputs,
            "input": self.plan.inputs,
        }
        for role, nodes in (roles | {"gradient": self.plan.inputs}).items():
            yield from ((f"{role}{i}", type_of(x.dtype)) for i, x in enumerate(nodes) if x.kind != WEIGHT)
        operand = "float32" if products.BYTES[self.precision] == 4 else self.precision
        yield from ((f"weight{n}", f"tl.{operand}") for n in range(len(self.plan.products)))

    def _program(self, kernel: Kernel, carried: set[Hashable]) -> Program:
        steady_loads = kernel.kind != ONE_STEP and not kernel.products
        program = Program(kernel, self.memory, 32 * _warps(kernel), carried, steady_loads)
        multiply = products.streamed if kernel.kind == ONE_STEP else products.resident
        steps: list[Sequence[Nest | int]] = [kernel.items, kernel.head] if kernel.head else [kernel.items]
        for number, items in enumerate(steps):
            program.step, program.held = self._step(program, f"(step + {number})" if number else "step"), {}
            for item in items:
                if isinstance(item, int):
                    multiply(program, item, self.cutting.product(item), self.precision)
                else:
                    program.nest(item)
        return program

    def _step(self, program: Program, step: str) -> Step:
        code, is_alone = program.code, program.kernel.kind == ONE_STEP
        t = code.let(f"{step} + descending * ({'T' if is_alone else 'steps'} - 1 - 2 * {step})", "t")
        live = code.let(f"({t} < length) & ({t} + 0 * length >= 0)" if is_alone else f"{t} < length", "live")
        # One launch writes the next step's operand while other programs still read this step's.
        slot = f"(({step} & 1) * B + row)" if is_alone else "(group * B + row)"
        return Step(t, live, code.let(f"{t}.to(tl.int64) * B + row", "token"), slot)

    def _carried(self, kernel: Kernel) -> set[Hashable]:
        """States and sums that are always used in one tile, for as long as there are registers."""
        most = MOST_CARRIED_BESIDE_WEIGHTS if kernel.products else MOST_CARRIED
        room, carried = most * 32 * _warps(kernel), set[Hashable]()
        used = self.drafts[id(kernel)].keys
        sums = self.memory.records["sums"].starts if kernel.kind != ONE_STEP and not kernel.products else {}
        states = [("state", i) for i in range(len(self.plan.graph.state))]
        for array in [
            array for array in (*states, *sums) if array in used and array not in self.cutting.unread
        ]:
            keys = [key for key in used[array] if key is not None]
            # Pieces of one length at multiples of it, such as gates, do not overlap.
            is_tiled = len({key[2] for key in keys}) == 1 and (len(keys) == 1 or array in sums)
            size = sum(kernel.rows * math.prod(axis[2] for axis in key[2]) for key in keys)
            if None not in used[array] and is_tiled and size <= room:
                room -= size
                carried.add(array)
        return carried

    def _body(self, kernel: Kernel) -> list[str]:
        program = self._program(kernel, self._carried(kernel))
        lines = [
            f"row = tl.program_id(0).to(tl.int64) * {kernel.rows} + tl.arange(0, {kernel.rows})",
            "present = row < B",
            "length = tl.where(ragged != 0, tl.load(lengths + row, row < B * ragged, other=0), T)",
            "length = tl.where(present, tl.minimum(tl.maximum(length, 0), T), 0).to(tl.int32)",
            "group = tl.program_id(2).to(tl.int64)",
        ]
        for axis, count in enumerate(kernel.tiles):
            lines.append(f"tile{axis} = tl.program_id(1) // {math.prod(kernel.tiles[axis + 1 :])} % {count}")
        lines += program.code.once
        if kernel.kind == ONE_STEP:
            lines += program.code.lines
        else:
            # Triton moves loads ahead of earlier steps' stores, with no thought of their addresses.
            is_tied = bool(program.loaded & program.stored)
            ahead = min(PREFETCHED_BYTES // max(program.bytes_loaded, 1), MOST_PREFETCHED)
            stages = 1 if is_tied or kernel.products or self._has_loops(program) else 1 + ahead
            span = "tl.program_id(2), steps, tl.num_programs(2)" if kernel.kind == ANY_ORDER else "0, steps"
            lines += ["steps = tl.max(length)", f"for step in tl.range({span}, num_stages={stages}):"]
            lines += _indented([*program.code.lines, *["tl.debug_barrier()"] * is_tied])
        changed = [
            entry for key, entry in program.registers.items() if key[0] in self.drafts[id(kernel)].stored
        ]
        if changed:
            lines += [
                "tl.debug_barrier()",
                *(f"tl.store({pointers}, {rest})" for _, pointers, rest in changed),
            ]
        return lines

    @staticmethod
    def _has_loops(program: Program) -> bool:
        return any(line.startswith("for ") for line in program.code.lines)

    def _parameters(self, *bodies: Sequence[str]) -> tuple[str, ...]:
        words = set(re.findall(r"\w+", " ".join(line for body in bodies for line in body)))
        return tuple(name for name in (*INTEGERS, *self.types) if name in words)

    def _define(self, name: str, parameters: tuple[str, ...], body: Sequence[str], kernel: Kernel) -> Launch:
        integers = [name for name in parameters if name in INTEGERS]
        self.lines += ["", "", f"@triton.jit(do_not_specialize={integers})"]
        self.lines += [f"def {name}({', '.join(parameters)}):", *_indented(body)]
        stages = 4 if kernel.products and kernel.kind == ONE_STEP else 1
        tiles, any_order = math.prod(kernel.tiles), kernel.kind == ANY_ORDER
        # Fused, `a * b - max(a * b)` is not 0 at the maximum, and a softmax can overflow. Only a product
        # without tensor cores needs it.
        has_max = any(store.how == "max" for nest in kernel.nests for store in nest.stores)
        fuses = bool(kernel.products) and self.precision == "ieee" and not has_max
        columns = sum(self.cutting.product(number).size for number in kernel.products)
        is_crowded = self.precision == "ieee" and bool(kernel.sizes) and columns >= 4 * kernel.sizes[0]
        warps = 8 if is_crowded else _warps(kernel)  # without tensor cores, four gates spill in fewer
        return Launch(name, parameters, kernel.rows, tiles, warps, stages, fuses, any_order)

    def _name(self) -> str:
        self.count += 1
        return f"{self.prefix}{self.count}"

    def _steps(self, kernels: list[Kernel]) -> Steps:
        bodies = [*map(self._body, kernels)]
        table = self._parameters(*bodies)
        filling = [
            "tl.store(table, -1)",
            *(f"tl.store(table + {n}, {name}.to(tl.int64))" for n, name in enumerate(table, 1)),
        ]
        begin = self._define(f"{self.prefix}_begin", ("table", *table), filling, Kernel(ALL_STEPS, []))
        launches = []
        for kernel, body in zip(kernels, bodies, strict=True):
            reading = ["step = tl.load(table).to(tl.int32) + offset"]
            for name in self._parameters(body):
                entry = f"tl.load(table + {1 + table.index(name)})"
                pointer = f"tl.multiple_of({entry}.to(tl.pointer_type({self.types.get(name)})), 16)"
                reading.append(f"{name} = {f'{entry}.to(tl.int32)' if name in INTEGERS else pointer}")
                if name == "B":  # the grid has more rows, so that it serves other batches too
                    reading += [f"if tl.program_id(0) * {kernel.rows} >= B:", "    return"]
            launches.append(self._define(self._name(), ("table", "offset"), reading + body, kernel))
        return Steps(begin, tuple(launches))

    def _work(self, phase: Phase) -> Launch | Steps | Multiply:
        if isinstance(phase, int):
            x = self.cutting.product(phase)
            return Multiply(phase, self.memory.column(x.args[0]), self.memory.column(x))
        if isinstance(phase, list):
            return self._steps(phase)
        body = self._body(phase)
        return self._define(self._name(), self._parameters(body), body, phase)

    def _described(self, phase: Phase) -> Iterator[str]:
        def product(number: int) -> str:
            return "a product with a {}×{} weight".format(*self.plan.products[number].args[1].shape)

        if isinstance(phase, int):
            yield f"For all tokens at once: {product(phase)}"
        for kernel in _kernels(phase):
            when = {
                ANY_ORDER: "For all tokens at once",
                ALL_STEPS: "One launch for all steps",
                ONE_STEP: "At each step",
            }
            work = [*map(product, kernel.products)]
            shapes = dict.fromkeys("×".join(map(sizes.text, nest.sizes)) or "1" for nest in kernel.nests)
            work += [f"loops over {', '.join(shapes)}"] * bool(shapes)
            parts = [f"{block} of {size}" for block, size in zip(kernel.blocks, kernel.sizes, strict=True)]
            owned = " by ".join([f"{kernel.rows} row{'s' * (kernel.rows > 1)}", *parts])
            yield f"{when[kernel.kind]}: {', then '.join(work)}. A program has {owned}"

    def emitted(self) -> Pass:
        work = tuple(
            self._work(phase) for phase in self.phases if not isinstance(phase, Kernel) or phase.items
        )
        column, grads = self.memory.column, self.plan.grads if self.cutting.backward else {}
        factors = {
            n: (column(grads[x]), column(x.args[0])) for n, x in enumerate(self.plan.products) if x in grads
        }
        description = tuple(line for phase in self.phases for line in self._described(phase))
        return Pass("\n".join([*self.lines, ""]), work, self.memory.measure, factors, description)
