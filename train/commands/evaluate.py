"""`evaluate`: decode and score a split with a saved run."""

from dataclasses import replace
from typing import Any

from rnnlg_cuda import InputError
from rnnlg_cuda.run_format import read_config
from train import runs
from train.console import notice, print_figures
from train.evaluation import evaluate
from train.options import Evaluate
from train.systems import opened, saved_decoding


def saved_defaults(name: str, options: Evaluate) -> Evaluate:
    return replace(options, decoding=saved_decoding(options.run))


def run(name: str, options: Evaluate, source: dict[str, Any] | None = None) -> None:
    if options.save and options.save.exists():
        raise InputError(f"{options.save} already exists")
    own = read_config(options.run).get("source") or {}
    if options.data:  # the run's seed, so that a single file is split as it was for training
        source = runs.data_source(options.data, own.get("seed", 1))
    corpus = runs.open_source(source or own)
    notice(*corpus.notices)
    with opened([options.run, *options.together_with], options.decoding, options.runtime) as system:
        outputs, figures, _ = evaluate(system, corpus, options.split, options.n_best)
    print_figures(f"{corpus.name}, {options.split}", figures, options.json)
    if options.save:
        options.save.parent.mkdir(parents=True, exist_ok=True)
        runs.write_outputs(options.save, corpus.splits[options.split], outputs)
