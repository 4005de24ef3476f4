"""The project's speed targets, each beside what was measured."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bench.kernels import no_kernels, scan, wide_scan
from bench.pages.markdown import table
from bench.pages.timings import Timing, Timings

NARROW: dict[str, Any] = {"T": 20, "B": 64, "H": (32, 64, 80, 128), "dtype": "float32"}
MIDDLE: dict[str, Any] = {"T": 20, "B": 64, "H": (200, 256), "dtype": "float32"}
SCLSTM: dict[str, Any] = {"H": 80, "D": 139}


class Target(NamedTuple):
    label: str
    bound: float
    measure: Callable[[Timings, int], list[float]]  # for a thread count; the worst of them counts
    at_most: bool = False
    form: str = "{:.2f}×"


def _each(work: str, value: Callable[[Timing], float], **shape: Any) -> Callable[[Timings, int], list[float]]:
    return lambda timings, threads: [value(one) for one in timings.find(work, threads, **shape)]


def _faster(label: str, bound: float, work: str, peer: str = "", **shape: Any) -> Target:
    def measure(timings: Timings, threads: int) -> list[float]:
        return [one.speedup(peer) for one in timings.find(work, threads, **shape) if one.peers(peer)]

    return Target(label, bound, measure)


def _growth(label: str, bound: float, **grown: int) -> Target:
    def measure(timings: Timings, threads: int) -> list[float]:
        usual = {"T": 20, "B": 64, "D": 30}
        found = (timings.find("sclstm growth", threads, **shape) for shape in (usual | grown, usual))
        return [large.ms() / small.ms() for large, small in zip(*found, strict=False)]

    return Target(label, bound, measure, at_most=True)


def _scaling(timings: Timings, threads: int) -> list[float]:
    one, many = (timings.find("sclstm", count, B=64, **SCLSTM) for count in (1, threads))
    return [alone.ms() / shared.ms() for alone, shared in zip(one, many, strict=False) if threads > 1]


def _any_layer(timings: Timings, threads: int) -> list[float]:
    return [ratio for one in timings.all if one.raw["threads"] == threads for ratio in one.default_speedups()]


def _memory(one: Timing) -> float:
    return one.raw["peak_bytes"]["ours"] / one.raw["peak_bytes"]["eager"]


PERCENT = "{:.0%}"
CPU = [
    _faster("SC-LSTM, B = 64, against eager", 4.5, "sclstm", "eager", B=64, **SCLSTM),
    _faster("SC-LSTM, B = 16, against eager", 5, "sclstm", "eager", B=16, **SCLSTM),
    _faster("SC-LSTM, B = 1, against eager", 12, "sclstm", "eager", B=1, **SCLSTM),
    _faster(
        "SC-LSTM, B = 64 and 1, against `torch.compile`", 2, "sclstm", "torch.compile", B=(64, 1), **SCLSTM
    ),
    _faster(
        "SC-LSTM, B = 64, 16 and 1, against the simpler `torch.nn.LSTM`",
        1,
        "sclstm",
        "torch.nn.LSTM",
        **SCLSTM,
    ),
    _faster("LSTM, H ≤ 128, padded", 1.15, "LSTM", "torch.nn", rows="padded", **NARROW),
    _faster("GRU, H ≤ 128, padded", 2, "GRU", "torch.nn", rows="padded", **NARROW),
    _faster("LSTM, H ≤ 128, ragged", 2, "LSTM", rows="ragged", **NARROW),
    _faster("GRU, H ≤ 128, ragged", 2, "GRU", rows="ragged", **NARROW),
    _faster("Attention, Q = 32, against eager", 3, "attention", "eager", Q=32),
    Target("Attention, Q = 32, memory against eager", 0.25, _each("attention", _memory, Q=32), True, PERCENT),
    _faster("Beam step, V = 10,000, against eager", 3, "beam step", "eager", V=10_000),
    *(
        _faster(f"An epoch of `{model}` on {data}", 5, "epoch", "eager", model=model, data=data)
        for model in ("sclstm", "encdec")
        for data in ("restaurant", "laptop")
    ),
    _faster("Beam 20 over the tv test split, `sclstm`", 4, "test split", "eager", model="sclstm"),
    _faster("One act through a `Generator`, `sclstm`", 10, "one act", "eager", model="sclstm"),
    _faster("One act through a `Generator`, `encdec`", 5, "one act", "eager", model="encdec"),
    Target(
        "SC-LSTM, B = 64, share of the FMA rate",
        0.7,
        _each("sclstm", Timing.share_of_peak, B=64, **SCLSTM),
        form=PERCENT,
    ),
    Target("SC-LSTM, B = 64, against one thread", 1.6, _scaling),
    _growth("Time at ten times T", 11, T=200),
    _growth("Time at ten times B", 11, B=640),
    _growth("Time at D = 3,000 against D = 30", 1.2, D=3000),
]
NO_KERNELS = [
    _faster(f"{kind}, {rows}, against torch.nn", 0.9, no_kernels.WORK, layer=kind, rows=rows)
    for kind in ("LSTM", "GRU")
    for rows in ("padded", "packed")
]
GPU = [
    _faster("SC-LSTM, B = 64, T = 32, against eager", 30, "sclstm", "eager", B=64, **SCLSTM),
    _faster("The same, against the best CUDA-graphed PyTorch", 5, "sclstm", "graph", B=64, **SCLSTM),
    *(
        _faster(f"The same, against cuDNN's plain LSTM{label}", 1, "sclstm", peer, B=64, **SCLSTM)
        for label, peer in (("", "torch.nn.LSTM, tf32, graph"), (" without tf32", "torch.nn.LSTM, graph"))
    ),
    *(
        _faster(f"{kind}, H ≤ 128, {rows}", bound, kind, rows=rows, **NARROW)
        for rows, bound in (("padded", 1.5), ("ragged", 2))
        for kind in ("LSTM", "GRU")
    ),
    *(
        Target(f"{kind}, H = 200 and 256, against cuDNN{label}", 1.5, _each(kind, speedup, **MIDDLE))
        for label, speedup in (("", Timing.speedup), (" without tf32", Timing.speedup_without_tf32))
        for kind in ("LSTM", "GRU")
    ),
    Target("LSTM, GRU and RNN by default, at every shape, against cuDNN", 0.95, _any_layer),
    *(
        _faster(
            f"`Scan` of a layer-norm LSTM, B = 64, against its {peer}",
            bound,
            scan.WORK,
            peer,
            cell="LayerNormLSTM",
            B=64,
        )
        for peer, bound in ((scan.LOOP, 20), (f"{scan.LOOP}, graph", 3))
    ),
    *(
        _faster(
            f"The same in bfloat16, T = 256, H = 256 to 1,024, against {label}",
            bound,
            wide_scan.WORK,
            peer,
            dtype="bfloat16",
        )
        for label, peer, bound in (
            ("its loop in a graph", f"{scan.LOOP}, graph", 2),
            ("cuDNN's plain LSTM", f"{wide_scan.CUDNN}, graph", 0.5),
        )
    ),
    _faster("Attention, against eager", 3, "attention", "eager", Q=32),
    _faster("Attention, against `torch.compile`", 1.5, "attention", "torch.compile", Q=32),
    _faster("Beam step, against eager", 3, "beam step", "eager", V=10_000),
    _faster("Beam step, against `torch.compile`", 1.5, "beam step", "torch.compile", V=10_000),
    Target(
        "A restaurant-sized epoch",
        30,
        _each("epoch", Timing.ms, model="sclstm", data="restaurant"),
        True,
        "{:.0f} ms",
    ),
]


def _row(target: Target, timings: Timings | None, absent: str) -> list[str]:
    cells = [target.label, ("≤ " if target.at_most else "≥ ") + target.form.format(target.bound)]
    for threads in timings.threads if timings else [0]:
        values = target.measure(timings, threads) if timings else []
        if not values:
            cells.append(absent)
            continue
        worst = max(values) if target.at_most else min(values)
        met = worst <= target.bound if target.at_most else worst >= target.bound
        shown = " to ".join(dict.fromkeys(target.form.format(value) for value in (min(values), max(values))))
        cells.append(shown if met else f"**{shown}, missed**")
    return cells


def _threads(timings: Timings) -> list[str]:
    return [f"{count} thread{'s' * (count > 1)}" for count in timings.threads]


def on_cpu(timings: Timings) -> str:
    return table(["Work", "Target", *_threads(timings)], [_row(target, timings, "") for target in CPU])


def without_kernels(timings: Timings | None) -> str:
    header = ["Work", "Target", *(_threads(timings) if timings else ["Measured"])]
    return table(header, [_row(target, timings, "not measured") for target in NO_KERNELS])


def on_gpu(timings: Timings | None) -> str:
    return table(
        ["Work", "Target on an H100", "Measured"], [_row(target, timings, "not measured") for target in GPU]
    )
