"""Opens a run to be used, and closes a new one with its results on the test split."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rnnlg_cuda.core.run_format import read_config, read_precision, write_json
from rnnlg_cuda.core.system import Neural, System
from rnnlg_cuda.loading import load_ensemble
from rnnlg_cuda.options import Weights
from train.console import notice, print_table
from train.engine import runs, seen
from train.engine.memory import memory_advice
from train.engine.options import Runtime
from train.engine.placement import placed
from train.engine.task import CorpusT, Source, Task
from train.readers.corpus import Splits

REPEATED = 0.5  # a corpus repeats rows such as greetings; more than this share comes from --init


class Fitted(NamedTuple):
    system: System[Any, Any]
    corpus: Splits[Any]
    rows: set[int]  # the checksums of those that it has learnt from


def loaded(task: Task[CorpusT, Any, Any], source: Source, model: str) -> CorpusT:
    corpus = task.load(source, model)
    notice(*corpus.notices)
    return corpus


@contextmanager
def opened(
    task: Task[Any, Any, Any],
    folders: Sequence[Path],
    decoding: Any,
    runtime: Runtime,
    weights: Weights = "float32",
) -> Iterator[System[Any, Any]]:
    """The model of one run, or the ensemble of several, where the runtime puts it."""
    config = read_config(folders[0])
    if len(folders) == 1 and ("baseline" in config or config["model"] not in task.family.networks):
        yield task.open_baseline(folders[0], config, decoding)
        return
    bundle = replace(load_ensemble(folders), decoding=decoding)
    advice = memory_advice("in decoding; lower --beam, --n-best or --max-length")
    with placed(runtime, read_precision(folders[0])) as placement, advice:
        yield Neural(bundle.to(placement.device, placement.dtype).freeze(weights), placement.graphs)


def close_run(
    task: Task[Any, Any, Any],
    run: Path,
    measured: Fitted,
    final: Fitted,
    n_best: int,
    metrics: dict[str, Any],
) -> None:
    """Writes the test outputs, then `metrics.json`, which marks the run as finished.

    The `measured` model is the `final` one, unless that was fitted again with the test split's rows.
    """
    corpus = measured.corpus
    with memory_advice("in decoding; lower --beam or --n-best, and add --resume to keep what was learnt"):
        found = task.evaluate(measured.system, corpus, "test", n_best)
        found.figures.update(seen.count_seen(task.rows(corpus.test), measured.rows, "test", REPEATED))
        more, lines = task.review(final.system, final.corpus, found.figures)
    runs.write_outputs(run / runs.OUTPUTS, task.input_key, found.inputs, found.outputs)
    results = {"decode_seconds": found.decode_seconds, "test": found.figures}
    write_json(run / runs.METRICS, metrics | results | more)
    print_table("", found.samples[0], found.samples[1:])
    task.report(f"{corpus.name}, test", found.figures)
    if final is not measured:
        lines.insert(
            0,
            f"After these figures, the model was fitted again on all {len(final.corpus.train):,} rows.",
        )
    print(*lines, f"Saved in {run}", sep="\n")
