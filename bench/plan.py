"""Names the suites' cases before any is built."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from bench.measure import Planned

WHOLE_MODELS = (
    "whole_runs",
    "text_models",
    "handwriting_step",
    "generators",
)  # in bench/runs; the rest are in bench/kernels


def described(case: Planned) -> tuple[str, dict[str, Any]]:
    """The function that builds it, and its arguments."""
    call = inspect.signature(case.func).bind(*case.args, **case.keywords)
    call.apply_defaults()
    function = f"{case.func.__module__.rpartition('.')[2]}.{case.func.__name__}"
    return function, {key: value for key, value in call.arguments.items() if key != "device"}


def _name(case: Planned) -> str:
    function, arguments = described(case)
    return " ".join([function, *(f"{key}={value}" for key, value in arguments.items())])


def suite_module(suite: str) -> ModuleType:
    return import_module(f"bench.{'runs' if suite in WHOLE_MODELS else 'kernels'}.{suite}")


def plan(suites: Sequence[str], device: torch.device) -> dict[str, Planned]:
    """Every case by name, in the suites' own order."""
    return {_name(case): case for suite in suites for case in suite_module(suite).cases(device)}
