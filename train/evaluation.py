"""Decodes and scores a split, and closes a run with the results."""

from pathlib import Path
from typing import Any

from rnnlg_cuda.run_format import write_json
from train.console import print_figures, print_table
from train.corpora.corpus import Splits
from train.families import Evaluation, family_named
from train.runs import METRICS, OUTPUTS, write_outputs
from train.systems import System


def evaluate(system: System, corpus: Splits, split: str, n_best: int | None) -> Evaluation:
    return family_named(system.family).evaluate(
        system, corpus, split, n_best or (5 if system.family == "acts" else 1)
    )


def save_outputs(path: Path, system: System, found: Evaluation) -> None:
    write_outputs(path, "act" if system.family == "acts" else "input", found.inputs, found.outputs)


def report(title: str, found: Evaluation, as_json: bool = False) -> None:
    print_figures(title, found.figures, as_json)
    lengths = found.figures.get("bleu_by_length")
    if lengths and not as_json:
        rows = ([row["words"], f"{row['sentences']:,}", f"{row['bleu']:.4f}"] for row in lengths)
        print_table("", ["source words", "sentences", "BLEU"], rows)


def close_run(run: Path, system: System, corpus: Splits, n_best: int, metrics: dict[str, Any]) -> None:
    """Writes the test outputs, then `metrics.json`, which marks the run as finished."""
    found = evaluate(system, corpus, "test", n_best)
    save_outputs(run / OUTPUTS, system, found)
    write_json(run / METRICS, metrics | {"decode_seconds": found.decode_seconds, "test": found.figures})
    print_table("", found.samples[0], found.samples[1:])
    report(f"{corpus.name}, test", found)
    print(f"Saved in {run}")
