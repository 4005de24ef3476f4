"""Turns a program's expressions into Python functions, which are quick enough to run at every call."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from rnnlg_cuda.ops.torch_private import PythonPrinter


class _Printer(PythonPrinter):
    def _print_Float(self, number: Any) -> str:
        return f"({float(number)!r})"  # sympy's own drops the last digits


def function_of(symbols: Sequence[Any], expressions: Sequence[Any]) -> Callable[..., tuple[Any, ...]]:
    values = "".join(f"{_Printer().doprint(expression)}, " for expression in expressions)
    names = SYMPY_INTERP | {"math": math, "torch": torch, "inf": math.inf}
    return eval(f"lambda {', '.join(map(str, symbols))}: ({values})", names)
