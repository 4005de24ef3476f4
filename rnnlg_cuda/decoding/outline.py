"""Tells steps of the same code apart, as far as their refusals go. No result depends on it."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor


def outline(value: Any, depth: int = 4) -> Any:
    """Roughly what decides whether it can be compiled: code, classes and switches, but no sizes or values."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Tensor):
        return value.dtype, value.dim()
    parts: Iterable[Any] = ()
    if isinstance(value, FunctionType):
        parts = [*_variables(value), *(value.__defaults__ or ())]
    elif isinstance(value, MethodType):
        parts = value.__func__, value.__self__
    elif isinstance(value, partial):
        parts = value.func, *value.args, *value.keywords.values()
    elif isinstance(value, torch.nn.Module):
        hooks = len(value._forward_hooks), len(value._forward_pre_hooks)
        own = [part for name, part in vars(value).items() if not name.startswith("_")]
        return (
            type(value),
            hooks,
            *[outline(part, depth) for part in value.children()],
            *_outlines(own, depth),
        )
    elif not isinstance(value, ModuleType | type):
        parts = getattr(value, "__dict__", {}).values()
    kind = value.__code__ if isinstance(value, FunctionType) else type(value)
    return kind, *_outlines(parts, depth)


def _outlines(parts: Iterable[Any], depth: int) -> list[Any]:
    return [outline(part, depth - 1) for part in parts] if depth else []


def _variables(function: FunctionType) -> list[Any]:
    """Those of its closure, and the globals that it names."""
    found = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not yet bound
            found.append(cell.cell_contents)
    return found
