"""The tables of the page on `Scan`'s speed."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.kernels import large_cells, other_cells, scan
from bench.measure import OURS
from bench.pages.markdown import NOT_MEASURED, machine, table
from bench.pages.timings import Timing, Timings
from bench.steps.catalogue import STEPS
from rnnlg_cuda.core.run_format import read_json


def _shapes(timings: Timings, work: str) -> list[tuple[Timing, ...]]:
    return list(zip(*(timings.find(work, threads) for threads in timings.threads), strict=True))


def _ms(runs: tuple[Timing, ...]) -> str:
    return " / ".join(f"{one.ms():.1f}" for one in runs)


def _ratios(ratios: Iterable[float]) -> str:
    return " / ".join(f"{ratio:.2f}×" for ratio in ratios)


def _speedups(runs: tuple[Timing, ...], peer: str) -> str:
    return _ratios(one.speedup(peer) for one in runs if peer in one.raw["ms"])


def gallery(timings: Timings, peers: Sequence[str]) -> str:
    shapes, rows = _shapes(timings, scan.WORK), []
    peers = [peer for peer in peers if any(peer in runs[0].raw["ms"] for runs in shapes)]
    for runs in shapes:
        cell, B = runs[0].raw["shape"].values()
        rows.append([f"`{cell}`", B, _ms(runs), *(_speedups(runs, peer) for peer in peers)])
    return table(["Cell", "B", "ms", *peers], rows)


def other_steps(timings: Timings) -> str:
    rows, refusals = [], []
    for runs in _shapes(timings, other_cells.WORK):
        raw = runs[0].raw
        step, refusal = STEPS[raw["shape"]["step"]], raw["refusal"]
        source = f"{step.source} {raw['version']}" if raw["version"] else step.source
        speed = _ms(runs), _speedups(runs, scan.LOOP)
        rows.append([source, step.title, "no" if refusal else "yes", f"{raw['error']:.0e}", *speed])
        if refusal:
            refusals.append(f"- {step.title} runs as a loop, because {refusal}.")
    count = f"{len(rows) - len(refusals)} of these {len(rows)} fuse, on {machine(timings.environment)}."
    steps = table(["Source", "Step", "Fused", "Error", "ms", "Speed-up"], rows)
    return "\n\n".join([count, steps, "\n".join(refusals)]).rstrip()


def training(timings: Timings) -> str:
    rows = [
        [
            one.raw["threads"],
            *(f"{one.ms(name) / 1e3:.2f}" for name in (OURS, scan.LOOP)),
            _ratios([one.speedup(scan.LOOP)]),
            *(f"{one.raw['loss'][name]:.3f}" for name in (OURS, scan.LOOP)),
        ]
        for runs in _shapes(timings, other_cells.TRAINING)
        for one in runs
    ]
    header = ["Threads", "Seconds, `Scan`", "Seconds, loop", "Speed-up", "Loss, `Scan`", "Loss, loop"]
    return table(header, rows) if rows else NOT_MEASURED


def large(timings: Timings) -> str:
    rows = []
    for runs in _shapes(timings, large_cells.WORK):
        (peer,) = runs[0].peers()
        rows.append([*runs[0].raw["shape"].values(), _ms(runs), peer, _speedups(runs, peer)])
    return table(["Cell", "T", "B", "ms", "Against", "Speed-up"], rows)


def long_megabytes(timings: Timings) -> str:
    extra = [
        one.raw["peak_bytes"][OURS] - one.raw["result_bytes"]
        for one in timings.all
        if "result_bytes" in one.raw
    ]
    return f"{max(extra) / 1e6:.0f} MB" if extra else NOT_MEASURED


def one_row(timings: Timings) -> str:
    rows = []
    for runs in _shapes(timings, large_cells.ONE_ROW):
        cell, H = runs[0].raw["shape"].values()
        gain = _ratios([runs[0].ms() / runs[-1].ms()])
        rows.append([f"`{cell}`", H, _ms(runs), gain, _speedups(runs, scan.LOOP)])
    return table(["Cell", "H", "ms", "Gain from a second thread", scan.LOOP], rows)


def plain(timings: Timings) -> str:
    rows = [
        [runs[0].raw["shape"]["B"], _ms(runs), _ratios(1 / one.speedup(scan.HAND) for one in runs)]
        for runs in _shapes(timings, scan.PLAIN)
    ]
    return table(["B", "ms", "Time against `nn.LSTM`"], rows)


def growth(timings: Timings) -> str:
    shapes, rows = _shapes(timings, scan.GROWTH), []
    for runs in shapes:
        pairs = list(zip(runs, shapes[0], strict=True))
        time = (a.ms() / b.ms() for a, b in pairs)
        memory = (a.raw["peak_bytes"][OURS] / b.raw["peak_bytes"][OURS] for a, b in pairs)
        ratios = (" / ".join(f"{ratio:.1f}×" for ratio in some) for some in (time, memory))
        rows.append([*runs[0].raw["shape"].values(), _ms(runs), *ratios])
    return table(["T", "B", "ms", "Time", "Memory"], rows)


def first_calls(seconds: dict[str, dict[str, Any]]) -> str:
    rows = [
        [way, *(times.get(key, "") for key in ("cold", "new cell", "warm"))] for way, times in seconds.items()
    ]
    return table(["Seconds", "Empty cache", "Only the cell is new", "Warm cache"], rows)


def all_tables(results: Path) -> dict[str, str]:
    scans, compilers = (Timings(read_json(results / f"cpu-scan{part}.json")) for part in ("", "-compilers"))
    first, path = read_json(results / "first-call.json"), results / "cpu-other-cells.json"
    others = Timings(read_json(path)) if path.exists() else None
    published = Timings(read_json(results / "cpu-large-cells.json"))
    return {
        "machine": machine(scans.environment),
        "gallery": gallery(scans, (scan.LOOP, scan.JAX)),
        "other_steps": other_steps(others) if others else NOT_MEASURED,
        "training": training(others) if others else NOT_MEASURED,
        "large": large(published),
        "long_megabytes": long_megabytes(published),
        "one_row": one_row(published),
        "compilers_machine": machine(compilers.environment),
        "compilers": gallery(compilers, (scan.SCRIPT, scan.COMPILED_STEP, scan.COMPILED_LOOP)),
        "plain": plain(scans),
        "growth": growth(scans),
        "first_calls_machine": machine(first["environment"]),
        "first_calls": first_calls(first["seconds"]),
    }
