"""Every timing, as tables: one for each kind of work, and a row for each shape."""

from itertools import groupby

from bench.measure import OUTPUT_PRODUCTS, TF32
from bench.pages.markdown import table
from bench.pages.timings import Timing, Timings

TITLES = {
    "sclstm": "SC-LSTM",
    "sclstm growth": "SC-LSTM by T, B and D",
    "sclstm in bfloat16": "SC-LSTM in bfloat16",
    "wide scan": "`Scan` at larger widths",
    "steps on a GPU": "Other cells through `Scan`",
    "epoch": "A training epoch, batch 32",
}


def ceilings(timings: Timings) -> str:
    rows = [
        [
            threads,
            f"{found['float32'] / 1e9:.0f}",
            f"{found['bytes'] / 1e9:.0f}",
            f"{found['step_seconds'] * 1e9:.0f}",
        ]
        for threads, found in timings.ceilings.items()
    ]
    return table(["Threads", "FMA rate, GFLOP/s", "Copy, GB/s", "A dependent step, ns"], rows)


def _ratio(one: Timing) -> str:
    ratio = one.speedup()
    return f"{ratio:.2f}×" if ratio >= 1 else f"**{ratio:.2f}×**"


def _memory(one: Timing) -> str:
    peaks = one.raw["peak_bytes"]
    peers = [peaks[name] for name in one.peers() if name in peaks]
    return " / ".join(f"{size / 1e6:.1f}" for size in [peaks["ours"], *peers[:1]])


def _row(runs: list[Timing]) -> dict[str, object]:
    """One shape, at each thread count."""
    first = runs[0]
    cells: dict[str, object] = dict(first.raw["shape"]) | {
        "ms": " / ".join(f"{one.best_ms:.3g}" if one.best_ms < 100 else f"{one.best_ms:.0f}" for one in runs)
    }
    if first.peers():
        cells["Fastest peer"] = " / ".join(dict.fromkeys(one.peers()[0] for one in runs))
        cells["Speed-up"] = " / ".join(map(_ratio, runs)) + " †" * bool(first.raw.get("handed_over"))
    if any(TF32 in name for name in first.peers()):
        cells["Without tf32"] = " / ".join(f"{one.speedup_without_tf32():.2f}×" for one in runs)
    if first.default_speedups():
        cells["By default"] = " / ".join(f"{min(one.default_speedups()):.2f}×" for one in runs)
    if first.raw["bytes"]:
        cells["Share of floor"] = " / ".join(f"{one.share_of_floor():.0%}" for one in runs)
    if "peak_bytes" in first.raw:
        cells["MB, ours / peer" if first.peers() else "MB"] = _memory(runs[-1])
    return cells


def _shapes(timings: Timings, work: str) -> list[list[Timing]]:
    same = (one for one in timings.all if one.raw["work"] == work)
    return [list(runs) for _, runs in groupby(same, lambda one: one.raw["shape"])]


def every_work(timings: Timings) -> str:
    sections = []
    for work in dict.fromkeys(one.raw["work"] for one in timings.all):
        rows = [_row(runs) for runs in _shapes(timings, work)]
        widest = max(rows, key=len)
        header = [key for key in widest if key != "dtype" or any(row[key] != "float32" for row in rows)]
        title = TITLES.get(work, work[0].upper() + work[1:])
        sections.append(
            f"### {title}\n\n{table(header, [[row.get(key, '') for key in header] for row in rows])}"
        )
    return "\n\n".join(sections)


def text_models(timings: Timings) -> str:
    rows = []
    for runs in _shapes(timings, "training"):
        shape = dict(runs[0].raw["shape"])
        cells = [
            [f"{one.ms():.0f}" for one in runs],
            [f"{one.speedup():.2f}×" for one in runs],
            [f"{one.speedup(OUTPUT_PRODUCTS):.0%}" for one in runs],
        ]
        label, sizes = (
            f"`{shape.pop('model')}`",
            ", ".join(f"{key} = {value:,}" for key, value in shape.items()),
        )
        rows.append([label, sizes, *map(" / ".join, cells)])
    return table(["Model", "Shape", "ms", "Speed-up", "Output products"], rows)


def _sizes(one: Timing) -> str:
    return ", ".join(f"{key} = {value}" for key, value in one.raw["shape"].items() if key != "dtype")


def handwriting(timings: Timings) -> str:
    rows = [
        [
            _sizes(runs[0]),
            " / ".join(f"{one.ms():.0f}" for one in runs),
            *(" / ".join(f"{one.speedup(peer):.2f}×" for one in runs) for peer in ("loop", "plain")),
        ]
        for runs in _shapes(timings, "handwriting step")
    ]
    return table(["Shape", "ms", "Against the cell as a loop", "Against plain PyTorch"], rows)


def summary(timings: Timings) -> str:
    rows = []
    for work in dict.fromkeys(one.raw["work"] for one in timings.all):
        for runs in _shapes(timings, work):
            cells = _row(runs)
            rows.append(
                [
                    work,
                    _sizes(runs[0]),
                    *(cells.get(key, "") for key in ("ms", "Fastest peer", "Speed-up", "Share of floor")),
                ]
            )
    return table(["Work", "Shape", "ms", "Fastest peer", "Speed-up", "Share of floor"], rows)
