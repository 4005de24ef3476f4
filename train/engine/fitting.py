"""Makes a run: trains its networks or fits its baseline, then decodes and scores the test split."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from rnnlg_cuda import InputError
from rnnlg_cuda.core.run_format import CONFIG, read_config, write_config
from rnnlg_cuda.core.system import Neural
from train import processes
from train.console import notice
from train.engine import distributed, runs
from train.engine.evaluation import close_run, loaded
from train.engine.memory import memory_advice
from train.engine.options import MakeRun, Train
from train.engine.placement import placed
from train.engine.starting import path_fields, saved_options, starting_bundle
from train.engine.task import Source, Task
from train.engine.training import train


def make_run(task: Task[Any, Any, Any], name: str, options: MakeRun, source: Source | None = None) -> None:
    """`source` names the corpus, where `--data` cannot."""
    recipe = options.recipe
    source = source or runs.data_source(recipe.data, recipe.seed, task.corpora, **recipe.reading)
    if not options.is_baseline:
        _train(task, name, cast(Train, options), source)
    elif processes.is_leader():
        corpus = loaded(task, source, name)
        baseline = task.fit_baseline(name, corpus.share(recipe.share), options)
        with runs.claimed(options.out, name, False, options.overwrite, task.picture_files) as folder:
            write_config(folder, {"model": name, "source": source} | baseline.config())
            close_run(task, folder, baseline, corpus, options.n_best, {"backend": "cpu", "epoch_seconds": []})


def _train(task: Task[Any, Any, Any], name: str, options: Train, source: Source) -> None:
    recipe = options.recipe
    paths = {key: path.absolute() for key in path_fields(recipe) if (path := getattr(recipe, key))}
    for key, path in paths.items():
        if options.out and path.resolve() == options.out.resolve():
            raise InputError(f"--out must differ from --{key.replace('_', '-')}, which is never changed")
    with placed(options.runtime) as placement, ExitStack() as held:
        corpus = loaded(task, source, name)
        learnt = corpus.share(recipe.share)
        distributed.check_same(digest := learnt.digest())
        bundle = starting_bundle(task, name, learnt, options, digest)
        examples = task.examples(bundle, learnt, options)
        bundle.decoding = task.decoding(bundle, split := examples[bundle.names[0]][0])

        settings = asdict(recipe) | paths | {"data": source.get("data")}
        config = {
            "model": name,
            "recipe": settings,
            "n_best": options.n_best,
            "precision": placement.precision,
            "source": source,
            "digest": digest,
        }

        def claim() -> Path:
            lock = runs.claimed(options.out, name, options.resume, options.overwrite, task.picture_files)
            folder = held.enter_context(lock)
            if (folder / CONFIG).exists():
                _check_unchanged(folder, name, options, config | bundle.config())
                config["started_in"] = read_config(folder)["started_in"]
            write_config(folder, config | bundle.config())
            return folder

        folder = distributed.from_leader(claim)
        bundle.to(placement.device, placement.dtype)
        notice(
            f"training on {task.describe(split)} of {corpus.name}, back end {placement.backend}, in {folder}"
        )
        with memory_advice("in training; lower --batch-size, and add --resume to go on from the last epoch"):
            history = train(task, bundle, examples, options, placement, folder)
        distributed.leave()
        if processes.is_leader():
            bundle.save_weights(folder)
            metrics = {"backend": placement.backend, "epoch_seconds": [row.pop("seconds") for row in history]}
            system = Neural(bundle.freeze(), placement.graphs)
            if (tuned := task.tuned(system, learnt)) != bundle.decoding:
                bundle.decoding = tuned
                write_config(folder, config | bundle.config())
            close_run(task, folder, system, corpus, options.n_best, metrics | {"history": history})


def _check_unchanged(folder: Path, name: str, options: Train, config: dict[str, Any]) -> None:
    """On resuming, decoding options and the batch size may change, and files may move. Nothing else may."""
    started = saved_options(name, folder, type(options)())
    before = asdict(started.recipe) | asdict(started.architecture) | {"precision": started.runtime.precision}
    movable = ["data", "batch_size", *path_fields(options.recipe)]
    for key, value in (
        config["recipe"] | config["architecture"] | {"precision": config["precision"]}
    ).items():
        if key not in movable and before[key] != value:
            flag = f"--{key.replace('_', '-')} {before[key]}"
            raise InputError(f"{folder} was started with {flag}, and cannot resume with {value}")
    saved, now = read_config(folder), json.loads(json.dumps(config, default=str))
    if any(saved.get(key) != now.get(key) for key in ("digest", "networks", "vocabulary", "ontology")):
        raise InputError(
            f"{folder} was started on other data, or from another run, and cannot resume with this"
        )
