"""The few figures that sum up a run of the benchmarks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bench.kernels import no_kernels, scan, wide_scan
from bench.pages.markdown import table
from bench.pages.timings import Timing, Timings

NARROW: dict[str, Any] = {"T": 20, "B": 64, "H": (32, 64, 80, 128), "dtype": "float32"}
MIDDLE: dict[str, Any] = {"T": 20, "B": 64, "H": (200, 256), "dtype": "float32"}
SCLSTM: dict[str, Any] = {"H": 80, "D": 139}


class Figure(NamedTuple):
    label: str
    measure: Callable[[Timings, int], list[float]]  # for a thread count
    form: str = "{:.2f}×"


def _each(work: str, value: Callable[[Timing], float], **shape: Any) -> Callable[[Timings, int], list[float]]:
    return lambda timings, threads: [value(one) for one in timings.find(work, threads, **shape)]


def _faster(label: str, work: str, peer: str = "", **shape: Any) -> Figure:
    def measure(timings: Timings, threads: int) -> list[float]:
        return [one.speedup(peer) for one in timings.find(work, threads, **shape) if one.peers(peer)]

    return Figure(label, measure)


def _growth(label: str, **grown: int) -> Figure:
    def measure(timings: Timings, threads: int) -> list[float]:
        usual = {"T": 20, "B": 64, "D": 30}
        found = (timings.find("sclstm growth", threads, **shape) for shape in (usual | grown, usual))
        return [large.ms() / small.ms() for large, small in zip(*found, strict=False)]

    return Figure(label, measure)


def _scaling(timings: Timings, threads: int) -> list[float]:
    one, many = (timings.find("sclstm", count, B=64, **SCLSTM) for count in (1, threads))
    return [alone.ms() / shared.ms() for alone, shared in zip(one, many, strict=False) if threads > 1]


def _any_layer(timings: Timings, threads: int) -> list[float]:
    return [ratio for one in timings.all if one.raw["threads"] == threads for ratio in one.default_speedups()]


def _memory(one: Timing) -> float:
    return one.raw["peak_bytes"]["ours"] / one.raw["peak_bytes"]["eager"]


PERCENT = "{:.0%}"
CPU = [
    _faster("SC-LSTM, B = 64, against eager", "sclstm", "eager", B=64, **SCLSTM),
    _faster("SC-LSTM, B = 16, against eager", "sclstm", "eager", B=16, **SCLSTM),
    _faster("SC-LSTM, B = 1, against eager", "sclstm", "eager", B=1, **SCLSTM),
    _faster("SC-LSTM, B = 64 and 1, against `torch.compile`", "sclstm", "torch.compile", B=(64, 1), **SCLSTM),
    _faster(
        "SC-LSTM, B = 64, 16 and 1, against the simpler `torch.nn.LSTM`",
        "sclstm",
        "torch.nn.LSTM",
        **SCLSTM,
    ),
    _faster("LSTM, H ≤ 128, padded, against torch.nn", "LSTM", "torch.nn", rows="padded", **NARROW),
    _faster("GRU, H ≤ 128, padded, against torch.nn", "GRU", "torch.nn", rows="padded", **NARROW),
    _faster("LSTM, H ≤ 128, ragged, against torch.nn", "LSTM", rows="ragged", **NARROW),
    _faster("GRU, H ≤ 128, ragged, against torch.nn", "GRU", rows="ragged", **NARROW),
    _faster("Attention, Q = 32, against eager", "attention", "eager", Q=32),
    Figure("Attention, Q = 32, memory against eager", _each("attention", _memory, Q=32), PERCENT),
    _faster("Beam step, V = 10,000, against eager", "beam step", "eager", V=10_000),
    *(
        _faster(f"An epoch of `{model}` on {data}, against eager", "epoch", "eager", model=model, data=data)
        for model in ("sclstm", "encdec")
        for data in ("restaurant", "laptop")
    ),
    Figure(
        "SC-LSTM, B = 64, share of the FMA rate",
        _each("sclstm", Timing.share_of_peak, B=64, **SCLSTM),
        form=PERCENT,
    ),
    Figure("SC-LSTM, B = 64, against one thread", _scaling),
    _growth("Time at ten times T", T=200),
    _growth("Time at ten times B", B=640),
    _growth("Time at D = 3,000 against D = 30", D=3000),
]
NO_KERNELS = [
    _faster(f"{kind}, {rows}, against torch.nn", no_kernels.WORK, layer=kind, rows=rows)
    for kind in ("LSTM", "GRU")
    for rows in ("padded", "packed")
]
GPU = [
    _faster("SC-LSTM, B = 64, T = 32, against eager", "sclstm", "eager", B=64, **SCLSTM),
    _faster("The same, against the best CUDA-graphed PyTorch", "sclstm", "graph", B=64, **SCLSTM),
    *(
        _faster(f"The same, against cuDNN's plain LSTM{label}", "sclstm", peer, B=64, **SCLSTM)
        for label, peer in (("", "torch.nn.LSTM, tf32, graph"), (" without tf32", "torch.nn.LSTM, graph"))
    ),
    *(
        _faster(f"{kind}, H ≤ 128, {rows}", kind, rows=rows, **NARROW)
        for rows in ("padded", "ragged")
        for kind in ("LSTM", "GRU")
    ),
    *(
        Figure(f"{kind}, H = 200 and 256, against cuDNN{label}", _each(kind, speedup, **MIDDLE))
        for label, speedup in (("", Timing.speedup), (" without tf32", Timing.speedup_without_tf32))
        for kind in ("LSTM", "GRU")
    ),
    _faster(
        "Sampling, B = 1, H = 128, against the step in a CUDA graph", "sampling", "loop, graph", V=96, B=1
    ),
    Figure("LSTM, GRU and RNN by default, at every shape, against cuDNN", _any_layer),
    *(
        _faster(
            f"`Scan` of a layer-norm LSTM, B = 64, against its {peer}",
            scan.WORK,
            peer,
            cell="LayerNormLSTM",
            B=64,
        )
        for peer in (scan.LOOP, f"{scan.LOOP}, graph")
    ),
    *(
        _faster(
            f"The same in bfloat16, T = 256, H = 256 to 1,024, against {label}",
            wide_scan.WORK,
            peer,
            dtype="bfloat16",
        )
        for label, peer in (
            ("its loop in a graph", f"{scan.LOOP}, graph"),
            ("cuDNN's plain LSTM", f"{wide_scan.CUDNN}, graph"),
        )
    ),
    _faster("Attention, against eager", "attention", "eager", Q=32),
    _faster("Attention, against `torch.compile`", "attention", "torch.compile", Q=32),
    _faster("Beam step, against eager", "beam step", "eager", V=10_000),
    _faster("Beam step, against `torch.compile`", "beam step", "torch.compile", V=10_000),
    Figure(
        "A restaurant-sized epoch",
        _each("epoch", Timing.ms, model="sclstm", data="restaurant"),
        "{:.0f} ms",
    ),
]


def _table(figures: list[Figure], timings: Timings, columns: list[str]) -> str:
    def cell(figure: Figure, threads: int) -> str:
        values = figure.measure(timings, threads)
        ends = (min(values), max(values)) if values else ()
        return " to ".join(dict.fromkeys(map(figure.form.format, ends)))

    rows = [[figure.label, *(cell(figure, count) for count in timings.threads)] for figure in figures]
    return table(["Work", *columns], [row for row in rows if any(row[1:])])


def _threads(timings: Timings) -> list[str]:
    return [f"{count} thread{'s' * (count > 1)}" for count in timings.threads]


def on_cpu(timings: Timings) -> str:
    return _table(CPU, timings, _threads(timings))


def without_kernels(timings: Timings) -> str:
    return _table(NO_KERNELS, timings, _threads(timings))


def on_gpu(timings: Timings) -> str:
    return _table(GPU, timings, ["Measured"])
