"""`evaluate`: decode and score a split with a saved run."""

from rnnlg_cuda.core.run_format import CONFIG, read_config
from rnnlg_cuda.errors import InputError
from train.cli.options import Evaluate
from train.cli.using import saved_defaults, using
from train.engine import runs, seen
from train.engine.evaluation import loaded
from train.engine.task import best_of
from train.families import interface_of
from train.scoring.overlap import check_available, overlap_figures

__all__ = ["run", "saved_defaults"]


def run(name: str, options: Evaluate) -> None:
    if options.save and options.save.exists():
        raise InputError(f"{options.save} already exists")
    check_available(options.metrics)
    config = read_config(options.run)
    model, source = config["model"], config.get("source") or {}
    if not (source or options.data):
        raise InputError("the run does not say which corpus it is for; give --data")
    with using(name, options, *options.together_with) as (task, system):
        if options.data:  # the run's seed, so that a single file is split as it was for training
            source |= runs.data_source(options.data, source.get("seed", 1), task.corpora)
            source.pop("files", None)
        try:
            corpus = loaded(task, source, model)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{options.run / CONFIG}: damaged (bad or missing {error}); give --data"
            ) from None
        n_best = options.n_best or interface_of(model).commands[model].options.n_best
        references = task.references(corpus, options.split) if options.metrics else []
        found = task.evaluate(system, corpus, options.split, n_best)
    rows = task.rows(corpus.splits[options.split])
    found.figures.update(seen.count_seen(rows, seen.learnt_by(options.run), options.split))
    if options.metrics:
        found.figures.update(overlap_figures(options.metrics, best_of(found.outputs), references))
    task.report(f"{corpus.name}, {options.split}", found.figures, options.json)
    if options.save:
        options.save.parent.mkdir(parents=True, exist_ok=True)
        runs.write_outputs(options.save, task.input_key, found.inputs, found.outputs)
