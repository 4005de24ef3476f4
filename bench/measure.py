"""Checks that contenders agree, then times them in turn and measures their memory."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda import ops
from rnnlg_cuda.decoding import compiled
from rnnlg_cuda.graphs import CudaRecorder
from rnnlg_cuda.kernels.cpu import library, workspaces
from rnnlg_cuda.ops import plans
from rnnlg_cuda.ops.backends import Mode

Run = Callable[[], Any]
OURS = "ours"
AUTO = "ours, auto"  # the module as a user gets it, which may call torch's kernel
PLAIN = "plain search"
OUTPUT_PRODUCTS = "output products"  # torch's products with the output layer alone, as a floor
TF32 = "tf32"  # in the name of a peer that may use it
# Of the error's norm over the result's. tf32 keeps 10 bits of each operand's mantissa.
TOLERANCE, TF32_TOLERANCE, HALF_TOLERANCE = 1e-4, 5e-3, 3e-2
ROUNDS, ROUND_SECONDS = 7, 0.02


@dataclass
class Case:
    """One piece of work at one shape. `runs[OURS]` always uses this project's kernels."""

    work: str
    shape: dict[str, Any]
    runs: dict[str, Run]
    flops: float = 0  # in matrix products
    bytes: float = 0  # each input read once, and each output written once
    steps: int = 0  # that must follow one another
    unlike: tuple[str, ...] = ()  # contenders that compute something else, and are no fair peer
    agree: Callable[[Any, Any], bool] | None = None  # by default, the tensors that they return are close
    memory: bool = True
    rounds: int = ROUNDS
    once: bool = False  # for runs of seconds: each is called once, and that call is both checked and timed
    gradients: bool = True  # whether torch records them meanwhile
    two_pools: bool = False  # whether a peer has threads of its own, which spin for a while after a call
    notes: dict[str, Any] = field(default_factory=dict)  # a function among them is called after the timing


Planned = partial[Case]  # a case that is built when its turn comes


def on(backend: Mode, run: Run) -> Run:
    def with_backend() -> Any:
        with ops.use_backend(backend):
            return run()

    return with_backend


def plainly(run: Run) -> Run:
    """With the search that a step gets if it cannot be compiled. Its layers are still fused."""

    def with_the_plain_search() -> Any:
        with mock.patch.object(compiled, "plan", lambda _: plans.plain("the benchmark asks for it")):
            return run()

    return with_the_plain_search


def with_gradients(forward: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Run:
    """Forward, then backward from a fixed random gradient, to all of `inputs`."""
    seeds: list[Tensor] = []

    def run() -> list[Tensor]:
        result = forward()
        if not seeds:
            seeds.append(torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).to(result))
        return [result.detach(), *torch.autograd.grad(result, inputs, seeds)]

    return run


def graphed(run: Run, device: torch.device) -> Run:
    """`run` as a CUDA graph, captured at its first call."""
    kept: dict[str, Any] = {}

    def replay() -> Any:
        if not kept:
            recorder = CudaRecorder(device)
            for _ in range(3):
                recorder.warm_up(run)
            kept["replay"] = recorder.capture(lambda: kept.update(result=run()))
        kept["replay"]()
        return kept["result"]

    return replay


def tensors_agree(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], *, tf32: bool = False, half: float = HALF_TOLERANCE
) -> bool:
    def close(a: Tensor, b: Tensor) -> bool:
        tolerance = half if a.dtype != torch.float32 else TF32_TOLERANCE if tf32 else TOLERANCE
        return bool((a.double() - b.double()).norm() <= tolerance * b.double().norm())

    return all(close(a, b) for a, b in zip(ours, theirs, strict=True))


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds(run: Run, device: torch.device, repeats: int = 1) -> float:
    """Wall time a call, with Python's share, from an idle device to an idle device."""
    wait(device)
    started = time.perf_counter()
    for _ in range(repeats):
        run()
    wait(device)
    return (time.perf_counter() - started) / repeats


def peak_bytes(run: Run, device: torch.device) -> int:
    """Above what was held before the call: torch's allocator, plus the CPU kernels' own scratch memory."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    library.scratch_peak()
    # Workspaces are taken from torch meanwhile, so that the profiler sees them.
    with (
        mock.patch.object(workspaces, "LARGEST", 0),
        torch.autograd.profiler.profile(profile_memory=True) as profile,
    ):
        run()
    events = sorted(
        (e for e in profile.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns()
    )
    return int(np.cumsum([0, *(event.nbytes() for event in events)]).max()) + library.scratch_peak()


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def cudnn_tf32(allowed: bool) -> Iterator[None]:
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def agree(case: Case, name: str, found: Any, expected: Any) -> bool:
    """Whether two results are equal, as nearly as the contender `name` can make them."""
    compare = case.agree or partial(tensors_agree, tf32=TF32 in name or name.startswith(AUTO))
    return compare(found, expected)


def check(case: Case) -> None:
    ours = case.runs[OURS]()
    for name, run in case.runs.items():
        if name != OURS and name not in case.unlike and not agree(case, name, ours, run()):
            raise AssertionError(f"{case.work} {case.shape}: {name} and ours give different results")


def _let_threads_fall_asleep() -> None:
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _checked_and_timed_once(case: Case, device: torch.device) -> dict[str, float]:
    times: dict[str, float] = {}

    def noting_its_time(name: str) -> Any:
        results: list[Any] = []
        times[name] = seconds(lambda: results.append(case.runs[name]()), device)
        return results[0]

    check(replace(case, runs={name: partial(noting_its_time, name) for name in case.runs}))
    return times


def measure(case: Case, device: torch.device) -> dict[str, Any]:
    with torch.set_grad_enabled(case.gradients):
        if case.once:
            return _summary(case, device, [_checked_and_timed_once(case, device)])
        check(case)
        for name in case.unlike:
            case.runs[name]()
    return timed(case, device)


def timed(case: Case, device: torch.device) -> dict[str, Any]:
    """For contenders that have been called before. They take turns, round after round, so that a slow spell
    of the machine falls on all."""

    def turn(run: Run, repeats: int = 1) -> float:
        if case.two_pools and torch.get_num_threads() > 1:
            _let_threads_fall_asleep()
            run()
        return seconds(run, device, repeats)

    with torch.set_grad_enabled(case.gradients):
        repeats = {name: math.ceil(ROUND_SECONDS / seconds(run, device)) for name, run in case.runs.items()}
        rounds = [
            {name: turn(run, repeats[name]) for name, run in case.runs.items()} for _ in range(case.rounds)
        ]
    return _summary(case, device, rounds)


def _summary(case: Case, device: torch.device, rounds: list[dict[str, float]]) -> dict[str, Any]:
    times = {name: np.quantile([1e3 * one[name] for one in rounds], [0.2, 0.5, 0.8]) for name in case.runs}
    result = {"work": case.work, "shape": case.shape, "threads": torch.get_num_threads()}
    result |= {"ms": {name: [float(f"{q:.4g}") for q in quantiles] for name, quantiles in times.items()}}
    if case.memory:
        result["peak_bytes"] = {
            name: peak_bytes(run, device) for name, run in case.runs.items() if "graph" not in name
        }
    return (
        result
        | {"flops": case.flops, "bytes": case.bytes, "steps": case.steps, "unlike": case.unlike}
        | {key: note() if callable(note) else note for key, note in case.notes.items()}
    )
