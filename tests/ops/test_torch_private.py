"""Torch's private names are in one module, and a version that lacks them still gives right results."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import rnnlg_cuda
from rnnlg_cuda.ops import torch_private

PRIVATE = re.compile(r"(?<![\w\"'`])torch(\.(?!ops\b)\w+)*\._(?!_)|from torch[\w.]* import _")

SCRIPT = """
import pkgutil, sys, warnings
import torch

def resolve(place, own=pkgutil.resolve_name):
    return own(place + "_gone" if any(part in place for part in sys.argv[1:]) else place)

pkgutil.resolve_name = resolve
from rnnlg_cuda import freeze, nn

cell, x = torch.nn.GRUCell(3, 3), torch.randn(2, 2, 3)
with warnings.catch_warnings(record=True) as caught, torch.no_grad():
    warnings.simplefilter("always")
    for module in (nn.Scan(cell), freeze(nn.Scan(cell))):
        for _ in range(3):
            cell.weight_hh.data.mul_(-1.5)
            first = torch.gru_cell(x[0], x[0] * 0, *cell.parameters())
            expected = torch.gru_cell(x[1], first, *cell.parameters())
            torch.testing.assert_close(module(x)[1], expected)
print(*(warning.message for warning in caught))
"""


def test_no_other_module_imports_a_private_name():
    files = [path for path in Path(rnnlg_cuda.__file__).parent.rglob("*.py") if path.stem != "torch_private"]
    assert len(files) > 100
    assert [
        f"{path}: {found[0]}" for path in files if (found := PRIVATE.search(path.read_text("utf-8")))
    ] == []


def test_this_torch_has_them_all():
    assert [missing for group in torch_private.GROUPS if (missing := torch_private.lacking(group))] == []
    for name, (_, substitute) in torch_private.MODES.items():
        assert getattr(torch_private, name) is not substitute, name


@pytest.mark.parametrize(
    ("gone", "warning"),
    [(["torch"], ""), (["_is_cow_tensor", "_dynamo:", "TensorGuards"], "has no torch._dynamo.config")],
    ids=["all", "some"],
)
def test_a_missing_name_costs_only_time(gone, warning):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *gone], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert warning in done.stdout
