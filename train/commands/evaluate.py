"""`evaluate`: decode and score a split with a saved run."""

from dataclasses import replace
from typing import Any

from rnnlg_cuda import InputError
from rnnlg_cuda.run_format import CONFIG, read_config
from train import runs
from train.console import notice
from train.evaluation import evaluate, report, save_outputs
from train.families import family_named
from train.options import Evaluate
from train.systems import opened, saved_decoding


def saved_defaults(name: str, options: Evaluate) -> Evaluate:
    return replace(options, decoding=saved_decoding(options.run))


def run(name: str, options: Evaluate, source: dict[str, Any] | None = None) -> None:
    if options.save and options.save.exists():
        raise InputError(f"{options.save} already exists")
    config = read_config(options.run)
    own = config.get("source") or {}
    if options.data:  # the run's seed, so that a single file is split as it was for training
        source = own | runs.data_source(options.data, own.get("seed", 1))
        source.pop("files", None)
    if not (source := source or own):
        raise InputError("the run does not say which corpus it is for; give --data")
    with opened([options.run, *options.together_with], options.decoding, options.runtime) as system:
        try:
            corpus = family_named(system.family).load(source, config["model"])
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{options.run / CONFIG}: damaged (bad or missing {error}); give --data"
            ) from None
        notice(*corpus.notices)
        found = evaluate(system, corpus, options.split, options.n_best)
    report(f"{corpus.name}, {options.split}", found, options.json)
    if options.save:
        options.save.parent.mkdir(parents=True, exist_ok=True)
        save_outputs(options.save, system, found)
