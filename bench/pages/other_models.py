"""Summaries of the layers' grid of shapes, of other projects' models, and of narrow weights' quality."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.kernels.drop_in import IN_FLOAT32
from bench.kernels.other_projects import FROZEN, INT8, PEER, PROJECTS
from bench.pages.markdown import NOT_MEASURED, machine, table
from bench.pages.timings import Timing, Timings
from rnnlg_cuda.core.run_format import read_json

GRID = {
    "inference": "Fused, with no gradients, against torch.nn",
    "training": "Fused, with gradients, against torch.nn",
    "frozen float32": "Frozen float32 against ONNX Runtime",
    "frozen int8": "Frozen int8 against torch's dynamic int8",
}
AUTOCAST = (
    "The next table is forward and backward under bfloat16 autocast, at T = 20 and B = 64. On a processor\n"
    "without AVX-512 BF16, ours gains nothing over float32, and torch's emulation is slow."
)


def _pair(ratios: Sequence[float]) -> str:
    return " / ".join(f"{ratio:.2f}×" if ratio >= 1 else f"**{ratio:.2f}×**" for ratio in ratios)


def _by_shape(timings: Timings, work: str) -> list[tuple[Timing, ...]]:
    return list(zip(*(timings.find(work, count) for count in timings.threads), strict=True))


def summary(timings: Timings) -> str:
    rows = []
    for work, label in GRID.items():
        ratios = [[one.speedup() for one in timings.find(work, count)] for count in timings.threads]
        under = " / ".join(str(sum(ratio < 1 for ratio in each)) for each in ratios)
        figures = (_pair(list(map(pick, ratios))) for pick in (min, geometric_mean, max))
        rows.append([label, len(ratios[0]), under, *figures])
    return table(["Work", "Shapes", "Lost", "Worst", "Geometric mean", "Best"], rows)


def by_layer(timings: Timings) -> str:
    def mean(work: str, layer: str) -> str:
        found = [[one.speedup() for one in timings.find(work, n, layer=layer)] for n in timings.threads]
        return _pair([geometric_mean(ratios) for ratios in found if ratios])

    layers = dict.fromkeys(one.raw["shape"]["layer"] for one in timings.all)
    rows = [[layer, *(mean(work, layer) for work in GRID)] for layer in layers]
    return table(["Geometric mean", *(work.capitalize() for work in GRID)], rows)


def losses(timings: Timings) -> str:
    rows = [
        [
            work.capitalize(),
            *runs[0].raw["shape"].values(),
            " / ".join(f"{one.ms():.3g}" for one in runs),
            _pair(ratios),
        ]
        for work in GRID
        for runs in _by_shape(timings, work)
        if min(ratios := [one.speedup() for one in runs]) < 1
    ]
    return table(["Work", "Layer", "T", "B", "H", "ms", "Speed-up"], rows)


def autocast(timings: Timings) -> str:
    rows = [
        [
            runs[0].raw["shape"]["layer"],
            runs[0].raw["shape"]["H"],
            *(_pair([one.speedup(peer) for one in runs]) for peer in (IN_FLOAT32, PEER)),
        ]
        for runs in _by_shape(timings, "autocast")
    ]
    header = ["Layer", "H", "Against ours in float32", "Against torch.nn under autocast"]
    return table(header, rows) if rows else "**Not measured**, since this processor has no bfloat16."


def other_projects(timings: Timings) -> str:
    def cell(work: str, model: str, ours: str = "ours") -> str:
        runs = [
            one
            for count in timings.threads
            for one in timings.find(work, count)
            if one.raw["shape"]["model"] == model
        ]
        return _pair([one.ms(PEER) / one.ms(ours) for one in runs])

    rows = [
        [
            model,
            cell("their training", model),
            *(cell("their generation", model, ours) for ours in ("ours", FROZEN, INT8)),
        ]
        for model in PROJECTS
    ]
    return table(["Model", "Training, fused", "Generation, fused", "Frozen", "Frozen in int8"], rows)


def weights(results: Sequence[dict[str, Any]]) -> str:
    kinds = "float32", "bfloat16", "int8"
    forms = {"bleu": ("BLEU", "{:.4f}"), "perplexity": ("Perplexity", "{:.2f}")}
    rows = [
        [
            f"`{row['run']}`",
            forms[row["figure"]][0],
            *(forms[row["figure"]][1].format(row[kind]) for kind in kinds),
        ]
        for row in results
    ]
    return table(["Run", "Test figure", *kinds], rows)


def scaling(path: Path) -> str:
    if not path.exists():
        return NOT_MEASURED

    def growth(pair: Sequence[float], form: str) -> list[str]:
        small, large = pair
        ratio = f"{large / small:.1f}×"
        return [f"{small:{form}} to {large:{form}}", ratio]

    found = read_json(path)
    rows = [
        [f"`{row['command']}`", *growth(row["seconds"], ".2f"), *growth(row["megabytes"], ".0f")]
        for row in found["results"]
    ]
    header = ["Command", "Seconds", "Growth", "Megabytes", "Growth"]
    return f"Measured on {machine(found['environment'])}.\n\n{table(header, rows)}"


def _finished(path: Path) -> Timings | None:
    """A summary of some of the cases would read as one of all."""
    timings = Timings(read_json(path)) if path.exists() else None
    return timings if timings and not timings.unfinished else None


def other_model_tables(results: Path) -> dict[str, str]:
    grid, projects = (_finished(results / f"cpu-{name}.json") for name in ("drop-in", "projects"))
    tables = dict.fromkeys(("layer_grid", "layer_losses", "other_projects"), NOT_MEASURED)
    if grid:
        tables["layer_losses"] = losses(grid)
        parts = (
            summary(grid),
            by_layer(grid),
            "[Every shape that loses](timings.md#layers-in-other-models) is listed.",
        )
        lowered = AUTOCAST, autocast(grid)
        tables["layer_grid"] = "\n\n".join([f"Measured on {machine(grid.environment)}.", *parts, *lowered])
    if projects:
        tables["other_projects"] = (
            f"Measured on {machine(projects.environment)}.\n\n{other_projects(projects)}"
        )
    tables["scaling"] = scaling(results / "scaling.json")
    return tables | {"narrow_weights": weights(read_json(results / "weights.json")["results"])}
