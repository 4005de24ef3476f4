"""Decodes and scores a split, and closes a run with the results."""

import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from rnnlg_cuda.run_format import write_json
from train.console import notice, print_figures, print_table
from train.corpora import Corpus
from train.encoding import check_style
from train.metrics import score
from train.runs import METRICS, OUTPUTS, write_outputs
from train.systems import Neural, System

SAMPLES = 5


class Evaluation(NamedTuple):
    outputs: list[list[str]]
    figures: dict[str, float]
    decode_seconds: float


def evaluate(system: System, corpus: Corpus, split: str, n_best: int) -> Evaluation:
    if isinstance(system, Neural):
        check_style(system.bundle.codec, corpus)
    examples = corpus.splits[split]
    acts = [example.act for example in examples]
    unseen: Counter[str] = Counter()
    for act, count in Counter(acts).items():
        unseen.update(dict.fromkeys(system.unseen(act), count))
    if unseen:
        listed = ", ".join(f"{name} ({count})" for name, count in unseen.most_common(6)) + ", ..." * (
            len(unseen) > 6
        )
        notice(f"the {split} split has what training lacked, which the model cannot read: {listed}")
    started = time.perf_counter()
    outputs = system.generate(acts, n_best)
    seconds = time.perf_counter() - started
    figures = score(corpus, examples, outputs)
    if isinstance(system, Neural):
        figures["perplexity"] = system.perplexity(examples)
    return Evaluation(outputs, figures, seconds)


def close_run(run: Path, system: System, corpus: Corpus, n_best: int, metrics: dict[str, Any]) -> None:
    """Writes the test outputs, then `metrics.json`, which marks the run as finished."""
    outputs, figures, seconds = evaluate(system, corpus, "test", n_best)
    write_outputs(run / OUTPUTS, corpus.test, outputs)
    write_json(run / METRICS, metrics | {"decode_seconds": seconds, "test": figures})

    # The first acts of distinct shapes, each with at least one slot where the corpus has such.
    shapes = {
        (e.act.type, len(e.act.items)): e.act for e in reversed(corpus.test[:200]) if not system.unseen(e.act)
    }
    shown = sorted(shapes.values(), key=lambda act: abs(len(act.items) - 3))[:SAMPLES]
    sentences = system.generate(shown, 1, readable=True)
    print_table(
        "", ["act", "sentence"], [[act.source, best] for act, (best,) in zip(shown, sentences, strict=True)]
    )
    print_figures(f"{corpus.name}, test", figures)
    print(f"Saved in {run}")
