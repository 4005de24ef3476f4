"""Writes the C file: the constants, and the functions that the header declares."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.exporting import header, numbers, schedule
from rnnlg_cuda.exporting.folding import WORD, Folding
from rnnlg_cuda.exporting.model import C_TYPES, Field, Model, Port, Status
from rnnlg_cuda.kernels.signatures.scan import ROW, WEIGHT
from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.emitters import c
from rnnlg_cuda.scan.emitters.text import block
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.nodes import INT, Node
from rnnlg_cuda.scan.planning.nests import LINE
from rnnlg_cuda.scan.refusal import Refusal

MOST_VALUES = 50_000_000  # among the weights, and in the state
CACHED = 6144  # the weights that stay in the nearest cache from one step to the next
POOLS = {"work": torch.float32, "integers": torch.int64}


class Sources(NamedTuple):
    header: str
    source: str
    fields: list[Field]  # of the state's struct


def sources(model: Model, name: str, int8: bool) -> Sources:
    if sum(tensor.numel() for tensor in model.constants.values()) > MOST_VALUES:
        raise Refusal(f"it has more than {MOST_VALUES:,} weights, which is too many for a C compiler")
    writer = _Writer(model, name, int8)
    functions = [writer.reset(), *writer.seed(), *writer.context(), writer.step(), writer.steps()]
    fields = writer.fields()
    if sum(field.count or 1 for field in fields) > MOST_VALUES:
        raise Refusal(f"a step needs room for more than {MOST_VALUES:,} values")
    parts = [
        f'{header.MARK}\n#include "{name}.h"',
        c.PRELUDE.read_text("ascii").rstrip(),
        *writer.definitions,
        *("\n".join(lines) for lines in functions),
    ]
    return Sources(header.text(model, name, fields), "\n\n".join(parts) + "\n", fields)


def _held_as(x: Node) -> torch.dtype:
    return torch.int64 if x.dtype == INT else torch.float32


def _definition(name: str, kind: str, values: Tensor) -> str:
    flat = values.flatten().numpy()
    if kind == "float":
        items = [item + "f" for item in flat.astype(np.float32).astype(str).tolist()]
        for place in np.flatnonzero(~np.isfinite(flat)):
            items[place] = c.real(float(flat[place]))
    else:
        items = [hex(item) if kind == "uint32_t" else c.integer(int(item)) for item in flat.tolist()]
    rows = (",".join(items[start : start + LINE]) for start in range(0, len(items), LINE))
    return f"static const {kind} {name}[{len(items)}] ALIGNED = {{\n" + ",\n".join(rows) + "\n};"


def _narrowest(values: Tensor) -> str:
    if values.is_floating_point() or values.dtype == torch.bool:
        return "float"
    top = max(int(values.max()), -1 - int(values.min()))
    return next(f"int{bits}_t" for bits in (8, 16, 32, 64) if top < 2 ** (bits - 1))


def _copy(target: str, dtype: torch.dtype, source: str, given: torch.dtype, count: int) -> str:
    if dtype == given:
        return f"memcpy({target}, {source}, sizeof({C_TYPES[dtype]}) * (size_t)({sizes.text(count)}));"
    return f"for (ptrdiff_t i = 0; i < {sizes.text(count)}; ++i) {target}[i] = ({C_TYPES[dtype]}){source}[i];"


def _mentions(lines: Sequence[str], word: str) -> bool:
    return re.search(rf"\b{word}\b", "\n".join(lines)) is not None


class _Writer:
    def __init__(self, model: Model, name: str, int8: bool) -> None:
        self.model, self.name, self.signatures = model, name, header.signatures(model, name)
        self.folding = Folding(model.constants, int8)
        self.results = [self.in_memory(x) for x in self.folding(model.results())]
        self.kept = {x: f"k{number}" for number, x in enumerate(schedule.of_the_context(self.results))}
        self.constants: dict[Hashable, str] = {}
        self.definitions: list[str] = []
        self.room = dict.fromkeys(POOLS, 0)

    def in_memory(self, x: Node) -> Node:
        """Results are copied out last, when neither x nor the old state may be read any more."""
        x = g.bare(x)
        return g.in_memory(g.reshape(x, (x.size,))) if x.op == "input" else x

    def fields(self) -> list[Field]:
        model = self.model
        fields = [Field(port.name, port.dtype, model.count(port.shape)) for port in model.state]
        fields += [
            Field(counter.name, torch.int64 if isinstance(counter.start, int) else torch.float64)
            for counter in model.counters
        ]
        fields.append(Field("steps", torch.uint64))
        fields += [Field("random", torch.uint64)] * bool(model.draws)
        fields += [Field("has_context", torch.bool)] * bool(model.context)
        fields += [Field(length.name, torch.int32) for length in model.lengths.values()]
        fields += [Field(name, _held_as(x), model.count(x.shape)) for x, name in self.kept.items()]
        # `work` is used from its first whole cache line on.
        spare = {"work": LINE - 1, "integers": 0}
        return fields + [
            Field(pool, POOLS[pool], size + spare[pool]) for pool, size in self.room.items() if size
        ]

    def status(self, status: Status) -> str:
        return f"{self.name.upper()}_{status.name}"

    def reset(self) -> list[str]:
        lines = ["memset(state, 0, sizeof *state);"]
        for port, first in zip(self.model.state, self.model.first, strict=True):
            if first.any():
                self.definitions.append(_definition(f"first_{port.name}", C_TYPES[port.dtype], first))
                lines.append(f"memcpy(state->{port.name}, first_{port.name}, sizeof first_{port.name});")
        lines += [f"state->{each.name} = {numbers.literal(each.start)};" for each in self.model.counters]
        return block(
            self.signatures["reset"], lines + [f"{self.name}_seed(state, 0);"] * bool(self.model.draws)
        )

    def seed(self) -> list[list[str]]:
        return (
            [block(self.signatures["seed"], ["state->random = next_bits(&seed);"])]
            if self.model.draws
            else []
        )

    def context(self) -> list[list[str]]:
        model, checks, notes = self.model, [], ["state->has_context = true;"]
        if not model.context:
            return []
        for name, least, most in model.lengths.values():
            checks.append(
                f"if ({name} < {least} || {name} > {most}) return {self.status(Status.BAD_LENGTH)};"
            )
            notes.append(f"state->{name} = (int32_t){name};")
        body, _ = self.computed(list(self.kept), {}, model.context, {})
        lines = [*checks, *notes, *self.with_sizes(body), f"return {self.status(Status.OK)};"]
        return [block(self.signatures["context"], lines)]

    def step(self) -> list[str]:
        model = self.model
        fills = {x: f"{{0}}[0] = ({C_TYPES[_held_as(x)]}){formula};" for x, formula in model.formulas.items()}
        for draw in model.draws:
            value = "next_normal(&stream)" if draw.kind == "randn" else "next_uniform(&stream)"
            value = value if draw.share is None else f"(float)({value} < {c.real(draw.share)})"
            fills[draw.node] = (
                f"for (ptrdiff_t i = 0; i < {sizes.text(draw.node.size)}; ++i) {{0}}[i] = {value};"
            )
        state = [port._replace(name=f"state->{port.name}") for port in model.state]
        lines, names = self.computed(self.results, self.kept, [*model.xs, *state], fills)
        if model.status is not None:
            code = f"{names[self.results[-1]]}[0]"
            lines.append(f"if ({code} != 0) return (int){code};")
        for port, x in zip([*model.outputs, *state], self.results, strict=False):
            lines.append(_copy(port.name, port.dtype, names[x], _held_as(x), model.count(port.shape)))
        for counter in model.counters:
            kind = "int64_t" if isinstance(counter.start, int) else "double"
            lines.append(f"const {kind} next_{counter.name} = {counter.following};")
        lines += [f"state->{counter.name} = next_{counter.name};" for counter in model.counters]
        if model.draws:
            lines = ["uint64_t stream = state->random;", *lines, "state->random = stream;"]
        checks = [f"if (!state->has_context) return {self.status(Status.NO_CONTEXT)};"] * bool(model.context)
        ending = ["++state->steps;", f"return {self.status(Status.OK)};"]
        return block(self.signatures["step"], [*checks, *self.with_sizes(lines), *ending])

    def steps(self) -> list[str]:
        ports = [*self.model.xs, *self.model.outputs]
        arguments = ["state", *(f"{port.name} + t * {self.model.count(port.shape)}" for port in ports)]
        body = [
            f"const int status = {self.name}_step({', '.join(arguments)});",
            f"if (status != {self.status(Status.OK)}) return status;",
        ]
        lines = [*block("for (size_t t = 0; t < count; ++t)", body), f"return {self.status(Status.OK)};"]
        return block(self.signatures["steps"], lines)

    def with_sizes(self, lines: list[str]) -> list[str]:
        model = self.model
        values = model.sizes | {symbol: f"state->{length.name}" for symbol, length in model.lengths.items()}
        used = [symbol for symbol in values if _mentions(lines, sizes.text(symbol))]
        return [f"const ptrdiff_t {sizes.text(symbol)} = {values[symbol]};" for symbol in used] + lines

    def computed(
        self, roots: list[Node], at_hand: Mapping[Node, str], ports: Sequence[Port], fills: Mapping[Node, str]
    ) -> tuple[list[str], dict[Hashable, str]]:
        """The lines that leave `roots` in memory, and each array's name. A fill has "{0}" for that name."""
        stages = schedule.stages_of(roots, at_hand)
        arrays = dict.fromkeys([*roots, *(x for stage in stages for x in schedule.writes(stage))])
        read = set(roots).union(*map(schedule.reads, stages))
        names: dict[Hashable, str] = {x: f"state->{name}" for x, name in self.kept.items()}
        names |= {x: self.constant(x) for x in self.folding.arrays if x in read}
        lines, fills = [], dict(fills)
        for port in ports:
            if (x := port.node) is None or x not in read:
                lines += [f"(void){port.name};"] * ("->" not in port.name)
            elif port.dtype == _held_as(x) and not (x.kind == ROW and x in self.kept):
                names[x] = port.name
            else:
                fills[x] = _copy("{0}", _held_as(x), port.name, port.dtype, x.size)
        own = [x for x in dict.fromkeys([*fills, *arrays]) if isinstance(x, Node) and x not in names]
        names |= {x: f"t{number}" for number, x in enumerate(own)}
        for pool, dtype in POOLS.items():
            counts = {x: self.model.count(x.shape) for x in own if _held_as(x) == dtype}
            places = schedule.offsets(counts, stages, roots)
            self.room[pool] = max([self.room[pool], *(places[x] + counts[x] for x in counts)])
            start = "on_a_line(state->work)" if pool == "work" else f"state->{pool}"
            lines += [f"{C_TYPES[dtype]} *const {names[x]} = {start} + {places[x]};" for x in counts]
        lines += [fill.format(names[x]) for x, fill in fills.items()]
        for stage in stages:
            lines += self.product(stage, names) if isinstance(stage, Node) else c.loops(stage, names)
        return lines, names

    def constant(self, x: Node) -> str:
        if x not in self.constants:
            values, self.constants[x] = self.folding.arrays[x], f"w{len(self.constants)}"
            kind = "uint32_t" if (x.kind, x.dtype) == (WEIGHT, INT) else _narrowest(values)
            self.definitions.append(_definition(self.constants[x], kind, values))
        return self.constants[x]

    def product(self, x: Node, names: Mapping[Hashable, str]) -> list[str]:
        (rows, panels), (M, N) = x.args, x.shape
        K, weights = panels.shape[1], names[panels]
        parts = (
            f"NULL, {weights}, 1, {N}, {K * WORD}" if panels.dtype == INT else f"{weights}, NULL, 0, {N}, {K}"
        )
        backwards = "(int)(state->steps & 1)" if panels.size > CACHED else "0"
        call = f"multiply({names[x]}, {names[rows]}, w, {sizes.text(M)}, {backwards});"
        return block("", [f"const matrix w = {{{parts}}};", call])
