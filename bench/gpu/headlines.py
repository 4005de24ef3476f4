"""The timings that say most about the project, in order, and then all the others."""

import inspect
from functools import partial

import torch

from bench import plan, speed
from bench.gpu import planted
from bench.measure import OURS, Case, Planned

SUITES = (*speed.SUITES, "wide_scan", "scan", "generation")
FULL, BFLOAT = torch.float32, torch.bfloat16
USUAL = {"T": (20,), "B": (64,)}

# The function that builds each, and the values that its arguments may have.
HEADLINES: list[tuple[str, dict[str, tuple[object, ...]]]] = [
    ("sclstm.case", {"B": (64,), "H": (80,), "D": (139,)}),
    ("recurrence.layer_case", {"kind": ("LSTM",), "H": (128, 256), "ragged": (False,), **USUAL}),
    ("wide_scan.case", {"dtype": (BFLOAT,)}),
    ("wide_scan.step_case", {"H": (1024,)}),
    ("generation.sampling_case", {"V": (96,), "B": (1,)}),
    ("whole_runs.epoch_case", {"model": ("sclstm",), "data": ("restaurant",)}),
    ("wide_scan.case", {}),
    ("wide_scan.step_case", {}),
    ("recurrence.layer_case", {"kind": ("LSTM",), "H": (512, 1024), "dtype": (BFLOAT,), **USUAL}),
    ("recurrence.layer_case", {"H": (128, 256), "dtype": (FULL,), **USUAL}),
    ("recurrence.layer_case", {"kind": ("GRU",), "H": (512, 1024), "dtype": (BFLOAT,), **USUAL}),
    ("additive_attention.case", {"Q": (32,)}),
    ("beam_topk.case", {"V": (10_000,)}),
    ("output_loss.case", {"V": (10_000,)}),
    ("scan.case", {"name": ("LayerNormLSTM",), "B": (64,)}),
]
REHEARSAL_SIZES = {"T": 4, "B": 2, "N": 8}


def _rank(case: Planned) -> int:
    function, arguments = plan.described(case)
    for place, (wanted, values) in enumerate(HEADLINES):
        if function == wanted and all(arguments[key] in values[key] for key in values):
            return place
    return len(HEADLINES)


def _rehearsed(case: Planned) -> Planned:
    """On a CPU, with few steps and rows."""
    call = inspect.signature(case.func).bind(*case.args, **case.keywords)
    call.apply_defaults()
    small = {key: min(call.arguments[key], n) for key, n in REHEARSAL_SIZES.items() if key in call.arguments}
    return partial(case.func, **{**call.arguments, **small, "device": torch.device("cpu")})


def _planted_case(name: str) -> Case:
    return Case(name, {}, {OURS: planted.FAULTS[name], "peer": lambda: [torch.ones(1)]}, memory=False)


def every_case(device: torch.device) -> dict[str, Planned]:
    """In the order of the tables. A rehearsal has a card's cases, and the planted ones."""
    if device.type == "cuda":
        return plan.plan(SUITES, device)
    cases = plan.plan(SUITES, torch.device("cuda"))  # nothing is built yet, so this needs no card
    faults = {name: partial(_planted_case, name) for name in planted.FAULTS}
    return faults | {name: _rehearsed(case) for name, case in cases.items()}


def ranked() -> tuple[list[str], list[str]]:
    """The names of the headlines, and of the others."""
    ranks = {name: _rank(case) for name, case in plan.plan(SUITES, torch.device("cuda")).items()}
    names = sorted(ranks, key=ranks.__getitem__)
    count = sum(rank < len(HEADLINES) for rank in ranks.values())
    return names[:count], names[count:]
