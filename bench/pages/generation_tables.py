"""The tables of the page on the speed of generation."""

from collections.abc import Callable, Sequence
from pathlib import Path

from bench.kernels import feedback, generation, streaming
from bench.measure import OURS, PLAIN
from bench.pages.markdown import NOT_MEASURED, machine, table
from bench.pages.timings import Timing, Timings
from bench.runs import generators
from rnnlg_cuda.core.run_format import read_json

Column = Callable[[Timing], str | None]
TABLES = ("sampling", "search", "families", "splits", "feedback", "streaming", "machine")


def _against(*peers: str, ours: str = OURS) -> Column:
    """The fastest of those peers. A loss is in bold."""

    def cell(one: Timing) -> str | None:
        times = [one.ms(peer) for peer in peers if peer in one.raw["ms"]]
        if not times:
            return None
        ratio = min(times) / one.ms(ours)
        return f"{ratio:.1f}×" if ratio >= 1 else f"**{ratio:.2f}×**"

    return cell


def _time(scale: float = 1) -> Column:
    return lambda one: f"{one.ms() * scale:.{1 if one.ms() * scale < 100 else 0}f}"


def _bandwidth(one: Timing) -> str | None:
    share = 1e3 * one.raw["bytes"] / one.ms() / one.ceilings["bytes"]
    return f"{share:.0%}" if one.raw["shape"]["V"] >= 1000 else None


def _table(timings: Timings, work: str, shape: Sequence[str], columns: dict[str, Column]) -> str:
    rows = []
    for runs in zip(*(timings.find(work, count) for count in timings.threads), strict=True):
        sizes = [runs[0].raw["shape"][key] for key in shape]
        cells = [" / ".join(filter(None, map(column, runs))) for column in columns.values()]
        rows.append([*(f"{size:,}" if isinstance(size, int) else size for size in sizes), *cells])
    return table([*(key[0].upper() + key[1:] for key in shape), *columns], rows)


def all_tables(results: Path) -> dict[str, str]:
    if not (path := results / "cpu-generation.json").exists():
        return dict.fromkeys(TABLES, NOT_MEASURED)
    timings, plain = Timings(read_json(path)), {"The plain search": _against(PLAIN)}
    peers = {
        "JAX": _against(generation.JAX, generation.JAX_GUMBEL),
        "A loop": _against(generation.LOOP),
        **plain,
    }
    fed_back = {"float32": _against(feedback.LOOP), "int8": _against(feedback.LOOP, ours=feedback.INT8)}
    one_step: dict[str, Column] = {
        "µs": _time(1e3),
        "The cell": _against(streaming.CELL),
        "A new batch size, ms": lambda one: f"{one.raw['new_batch_ms']:.2f}",
    }
    found = (
        _table(
            timings,
            generation.SAMPLING,
            ("V", "H", "B", "weights"),
            {"µs a step": _time(1e3 / generation.TOKENS), **peers},
        ),
        _table(timings, generation.SEARCH, ("V", "H", "K", "S"), {"ms": _time(), **plain}),
        _table(
            timings,
            generators.ONE,
            ("run", "V", "H", "decode"),
            {"ms": _time(), **plain, "Bandwidth": _bandwidth},
        ),
        _table(timings, generators.SPLIT, ("run", "inputs"), {"ms": _time(), **plain}),
        _table(timings, "WaveRNN", ("T", "B", "H"), {"ms": _time(), **fed_back}),
        _table(timings, "streaming", ("cell", "H"), one_step),
        machine(timings.environment),
    )
    return dict(zip(TABLES, found, strict=True))
