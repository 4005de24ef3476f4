"""The tables for handwriting, captions and texts from records."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

from bench.pages.markdown import machine, table
from bench.runs import kinds
from bench.runs.jobs import SEEDS, Row
from rnnlg_cuda.core.run_format import read_json

Runs = Mapping[str, Row]
Columns = Mapping[str, tuple[str, str]]  # for each figure, its heading and its format

MINUTES = {"minutes": ("Minutes", ".0f")}
HANDWRITING = {
    "nats_per_point": ("Nats a point", ".3f"),
    "reached_percent": ("Reached the end, %", ".1f"),
    "stopped_percent": ("Stopped, %", ".1f"),
}
CAPTIONS = {
    "bleu_1": ("BLEU-1", ".3f"),
    "bleu": ("BLEU-4", ".3f"),
    "meteor": ("METEOR", ".3f"),
    "rouge_l": ("ROUGE-L", ".3f"),
    "cider": ("CIDEr", ".3f"),
}
FORECASTS = {
    "bleu": ("BLEU", ".3f"),
    "numbers_percent": ("Numbers in the records, %", ".1f"),
    "digits_percent": ("All digits, %", ".1f"),
}


def _compared(found: Runs, labels: Mapping[str, str], columns: Columns) -> str:
    def cells(row: Row) -> list[str]:
        return [f"{row[key]:{form}}" if key in row else "" for key, (_, form) in columns.items()]

    rows = [[label, *cells(found[name])] for name, label in labels.items()]
    return table(["", *(heading for heading, _ in columns.values())], rows)


def _legibility(found: Runs) -> str:
    keys = {"real": "Real lines"} | {f"bias_{bias}": f"`--bias {bias}`" for bias in kinds.BIASES}
    errors = [f"{found['unipen'][f'{key}_error_percent']:.1f}" for key in keys]
    return table(["", *keys.values()], [["Characters misread, %", *errors]])


def _by_seed(found: Runs, labels: Mapping[str, str]) -> str:
    def cells(figures: Sequence[float]) -> list[str]:
        return [f"{one:.3f}" for one in (*figures, mean(figures))]

    rows = [
        [label, *cells([found[f"{name}-{seed}"]["bleu"] for seed in SEEDS])] for name, label in labels.items()
    ]
    return table(["BLEU", *(f"Seed {seed}" for seed in SEEDS), "Mean"], rows)


def all_tables(path: Path) -> dict[str, str]:
    saved = read_json(path)
    found = {row["run"]: row for row in saved["results"]}
    # With no text there is no end to reach.
    found["unipen-none"] = {key: found["unipen-none"][key] for key in ("nats_per_point", "minutes")}
    written = {"unipen": "With the text", "unipen-none": "`--text none`"}
    captioned = {"flickr8k": "With attention", "flickr8k-none": "`--attention none`"}
    forecast = {
        "weathergov": "`selective`",
        "weathergov-nearest": "The nearest training example",
        "weathergov-references": "The references themselves",
    }
    commands = {name: kinds.RUNS[name] for name in ("unipen", "flickr8k", "weathergov")}
    commands["robocup"] = kinds.ROBOCUP
    return {f"{name}_command": one.replace(f"{kinds.DATA}/", "") for name, one in commands.items()} | {
        "kinds_machine": machine(saved["environment"]),
        "unipen": _compared(found, written, HANDWRITING | MINUTES),
        "legibility": _legibility(found),
        "flickr8k": _compared(found, captioned, CAPTIONS | MINUTES),
        "robocup": _by_seed(found, {"robocup": "With the pre-selector", "robocup-none": "`--selector none`"}),
        "weathergov": _compared(found, forecast, FORECASTS),
        "harbour": f"{found['harbour']['exact_percent']:.1f}%",
    }
