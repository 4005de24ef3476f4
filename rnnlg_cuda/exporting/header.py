"""Writes the header, which is also the manual of one exported cell."""

import textwrap
from collections.abc import Sequence

from rnnlg_cuda.exporting.model import C_TYPES, Field, Model, Port, Status
from rnnlg_cuda.scan.emitters.text import block
from rnnlg_cuda.scan.sizes import Shape

MARK = "/* Made by rnnlg_cuda.export, which replaces this file when it runs again. */"
MEANINGS = {
    Status.OK: "it succeeded",
    Status.BAD_INDEX: "an index, such as a token, is out of range",
    Status.DIVISION_BY_ZERO: "of integers",
    Status.FAILED_CHECK: "the cell's own assertion, or torch's, as on probabilities",
    Status.BAD_LENGTH: "of a context",
    Status.NO_CONTEXT: "none has been given since the last reset",
}


def signatures(model: Model, name: str) -> dict[str, str]:
    def pointers(ports: Sequence[Port], qualifier: str = "const ") -> list[str]:
        return [f"{qualifier}{C_TYPES[port.dtype]} *{port.name}" for port in ports]

    tensors = [*pointers(model.xs), *pointers(model.outputs, "")]
    lengths = [f"size_t {length.name}" for length in model.lengths.values()]
    functions = {
        "reset": ("void", []),
        "seed": ("void", ["uint64_t seed"]),
        "context": ("int", [*pointers(model.context), *lengths]),
        "step": ("int", tensors),
        "steps": ("int", [*tensors, "size_t count"]),
    }
    if not model.draws:
        del functions["seed"]
    if not model.context:
        del functions["context"]
    return {
        function: f"{result} {name}_{function}({', '.join([f'{name}_state *state', *arguments])})"
        for function, (result, arguments) in functions.items()
    }


def _shape(model: Model, shape: Shape) -> str:
    """A size that is a product of lengths is given at its greatest."""
    sizes = [
        model.lengths[size].name if size in model.lengths else str(model.count((size,))) for size in shape
    ]
    return f"({', '.join(sizes)})"


def _comment(words: str) -> list[str]:
    return textwrap.wrap(f"/* {words} */", 100, subsequent_indent="   ", break_on_hyphens=False)


def _shapes(model: Model, ports: Sequence[Port]) -> str:
    return "".join(f" {port.name} is {_shape(model, port.shape)}." for port in ports)


def _members(model: Model, fields: Sequence[Field]) -> list[str]:
    notes = {port.name: _shape(model, port.shape) for port in model.state}
    notes |= {counter.name: "a Python number" for counter in model.counters}
    notes["steps"] = "taken since the last reset"
    lines = ["/* The cell's state, numbered in its own order. You may read and write these between steps. */"]
    for number, (name, dtype, count) in enumerate(fields):
        if number == len(notes):
            lines.append("/* The rest is private. */")
        member = f"{C_TYPES[dtype]} {name}{'' if count is None else f'[{count}]'};"
        lines.append(f"{member} /* {notes[name]} */" if name in notes else member)
    return lines


def text(model: Model, name: str, fields: Sequence[Field]) -> str:
    upper, tensors = name.upper(), [*model.xs, *model.outputs]
    ranges = "".join(f" {each.name} is from {each.least} to {each.most}." for each in model.lengths.values())
    room = " Each has the room and the layout of the greatest length." if model.lengths else ""
    functions = {
        "reset": "Call this first. It sets the first state, and forgets any seed and context.",
        "seed": "Starts the random numbers again. The same seed gives the same ones on every machine.",
        "context": "Gives the context for the steps that follow, and does the work that needs only that. The "
        f"arrays are not read again.{_shapes(model, model.context)}{ranges}",
        "step": f"Takes one step.{_shapes(model, tensors)}{room} If it fails, it writes no output and "
        "leaves the state as it was.",
        "steps": "Takes `count` steps, whose values follow one another in each array. It stops at one that "
        "fails.",
    }
    parts = [
        [MARK, f"#ifndef RNNLG_{name}_H", f"#define RNNLG_{name}_H"],
        [f"#include <{file}.h>" for file in ("stdbool", "stddef", "stdint")],
        ["#ifdef __cplusplus", 'extern "C" {', "#endif"],
        [
            "/* The elements in each array of one step, and the greatest lengths. */",
            *(f"#define {upper}_{port.name.upper()}_SIZE {model.count(port.shape)}" for port in tensors),
            *(f"#define {upper}_MAX_{each.name.upper()} {each.most}" for each in model.lengths.values()),
        ],
        [
            "/* What the functions return. */",
            "enum {",
            *(
                f"  {upper}_{status.name} = {status.value}, /* {words} */"
                for status, words in MEANINGS.items()
            ),
            "};",
        ],
        [
            "/* One stream. It is plain data: copy it, and use different ones in any threads. */",
            *block(f"typedef struct {name}_state", _members(model, fields))[:-1],
            f"}} {name}_state;",
        ],
        *(
            [*_comment(functions[function]), f"{signature};"]
            for function, signature in signatures(model, name).items()
        ),
        ["#ifdef __cplusplus", "}", "#endif"],
        ["#endif"],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"
