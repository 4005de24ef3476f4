"""Builds an exported cell as a user would, from its two files alone, and runs it beside the float64 loop."""

import copy
import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch

import rnnlg_cuda
from rnnlg_cuda.scan import trees

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
TYPES = {"float": "float32", "double": "float64", "bool": "bool"}


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def dtype_of(kind):
    return np.dtype(TYPES.get(kind, kind.removesuffix("_t")))


class Built:
    """It knows only what the header says."""

    def __init__(self, exported, compiler="gcc", flags=("-std=c11", "-O1", "-march=native")):
        self.name, self.header = exported.source.stem, exported.header.read_text()
        linked = exported.source.with_name(f"{len(list(exported.source.parent.iterdir()))}.so")
        run(tool(compiler), *STRICT, *flags, "-shared", "-fPIC", exported.source, "-o", linked, "-lm")
        self.library = ctypes.CDLL(str(linked))
        members = re.findall(r"(?m)^  (\w+) (\w+)(?:\[(\d+)\])?;", self.header)
        layout = np.dtype([(name, dtype_of(kind), (int(n or 1),)) for kind, name, n in members], align=True)
        self.state = np.full(layout.itemsize, 0xFF, np.uint8).view(layout)[0]
        self.call("reset")

    def call(self, function, *arguments):
        passed = [
            ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else ctypes.c_uint64(a)
            for a in (self.state[self.state.dtype.names[0]], *arguments)
        ]
        return getattr(self.library, f"{self.name}_{function}")(*passed)

    def context(self, context, *lengths):
        return self.call("context", *map(array, trees.tensors_in(context)), *lengths)

    def steps(self, x, count=None):
        """The status, and the outputs (T,·)."""
        xs = [array(t) for t in trees.tensors_in(x)]
        count = count or len(xs[0])
        kinds = re.findall(r"(\w+) \*y", re.search(r"_step\(.*", self.header)[0])
        sizes = re.findall(r"_Y\d*_SIZE (\d+)", self.header)
        ys = [np.zeros((count, int(size)), dtype_of(kind)) for kind, size in zip(kinds, sizes, strict=True)]
        return self.call("steps", *xs, *ys, count), ys


def array(tensor):
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.detach().contiguous().numpy()


def mapped(function, tree):
    return trees.with_tensors(tree, iter([function(t) for t in trees.tensors_in(tree)]))


def widened(tensor):
    return tensor.to(
        {torch.float32: torch.float64, torch.complex64: torch.complex128}.get(tensor.dtype, tensor.dtype)
    )


def looped(cell, x, state, context):
    """In float64, if the cell is a module. The outputs (T,·), and the last state's leaves."""
    if isinstance(cell, torch.nn.Module):
        cell, (x, state, context) = copy.deepcopy(cell).double(), mapped(widened, (x, state, context))
    outputs, first = [], state
    with torch.no_grad():
        for t in range(len(trees.tensors_in(x)[0])):
            result = cell(mapped(lambda whole, t=t: whole[t], x), state, *context)
            alone = trees.matched(state, result) is not None
            output, state = (trees.tensors_in(result)[0], result) if alone else result
            outputs.append(trees.tensors_in(output))
    return [torch.stack(steps) for steps in zip(*outputs, strict=True)], trees.matched(first, state)


def assert_near(found, expected, tolerance=2e-5):
    expected = (array(expected) if isinstance(expected, torch.Tensor) else np.array(expected)).reshape(
        found.shape
    )
    if found.dtype.kind != "f":
        return np.testing.assert_array_equal(found, expected)
    scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 0.1)
    return np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def exported(folder, cell, x, state, *context, name="cell", **settings):
    """x is a sequence."""
    return rnnlg_cuda.export(cell, (mapped(lambda t: t[0], x), state, *context), folder / name, **settings)


def assert_follows(built, cell, x, state, *context, tolerance=2e-5):
    """From a reset, and once the context has been given."""
    (status, found), (expected, last) = built.steps(x), looped(cell, x, state, context)
    assert status == 0
    for ours, theirs in zip(found, expected, strict=True):
        assert_near(ours, theirs, tolerance)
    for place, leaf in enumerate(last):
        if isinstance(leaf, torch.Tensor) or f"s{place}" in built.state.dtype.names:
            assert_near(built.state[f"s{place}"], leaf, tolerance)


def check(folder, cell, x, state, *context, lengths=(), tolerance=2e-5, **settings):
    built = Built(exported(folder, cell, x, state, *context), **settings)
    if trees.tensors_in(context):
        assert built.context(context, *lengths) == 0
    assert_follows(built, cell, x, state, *context, tolerance=tolerance)
    return built
