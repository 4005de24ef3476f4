"""Makes a run: trains its networks or fits its baseline, then decodes and scores the test split."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, cast

from rnnlg_cuda import InputError
from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.run_format import CONFIG, read_config, write_config
from rnnlg_cuda.core.system import Baseline, Neural
from train import processes
from train.console import notice
from train.engine import distributed, runs, seen
from train.engine.evaluation import Fitted, close_run, loaded
from train.engine.memory import memory_advice
from train.engine.options import MakeRun, Train
from train.engine.placement import placed
from train.engine.starting import path_fields, saved_options, starting_bundle
from train.engine.task import Examples, Source, Task
from train.engine.training import History, train
from train.readers.corpus import Splits


def make_run(task: Task[Any, Any, Any], name: str, options: MakeRun, source: Source | None = None) -> None:
    """`source` names the corpus, where `--data` cannot."""
    recipe = options.recipe
    source = source or runs.data_source(recipe.data, recipe.seed, task.corpora, **recipe.reading)
    if not options.is_baseline:
        _train(task, name, cast(Train, options), source)
    elif processes.is_leader():
        _fit_baseline(task, name, options, source)


def _fit_baseline(task: Task[Any, Any, Any], name: str, options: MakeRun, source: Source) -> None:
    def fitted(corpus: Splits[Any]) -> Fitted:
        rows = seen.checksums(task.rows(corpus.train))
        return Fitted(task.fit_baseline(name, corpus, options), corpus, set(rows))

    corpus = loaded(task, source, name).share(options.recipe.share)
    whole = task.whole(corpus, options.recipe)
    final = fitted(whole or corpus)
    measured = final if final.corpus.test else fitted(corpus)
    with runs.claimed(options.out, name, False, options.overwrite, task.picture_files) as folder:
        config = {"model": name, "source": source, "rows": seen.packed(final.rows)}
        write_config(folder, config | cast(Baseline[Any, Any], final.system).config())
        close_run(task, folder, measured, final, options.n_best, {"backend": "cpu", "epoch_seconds": []})


class _Stage(NamedTuple):
    """One training of all the networks. A run whose corpus spared some rows has a second, with those too."""

    corpus: Splits[Any]
    bundle: Bundle[Any, Any]
    examples: Examples
    rows: set[int]


def _stage(task: Task[Any, Any, Any], name: str, corpus: Splits[Any], options: Train, digest: str) -> _Stage:
    bundle = starting_bundle(task, name, corpus, options, digest)
    examples = task.examples(bundle, corpus, options)
    bundle.decoding = task.decoding(bundle, examples[bundle.names[0]][0])
    rows = seen.learnt_by(options.recipe.init).union(seen.checksums(task.rows(corpus.train)))
    return _Stage(corpus, bundle, examples, rows)


def _train(task: Task[Any, Any, Any], name: str, options: Train, source: Source) -> None:
    recipe = options.recipe
    paths = {key: path.absolute() for key in path_fields(recipe) if (path := getattr(recipe, key))}
    for key, path in paths.items():
        if options.out and path.resolve() == options.out.resolve():
            raise InputError(f"--out must differ from --{key.replace('_', '-')}, which is never changed")
    with placed(options.runtime) as placement, ExitStack() as held:
        corpus = loaded(task, source, name).share(recipe.share)
        distributed.check_same(digest := corpus.digest())
        corpora = filter(None, [corpus, task.whole(corpus, recipe)])
        stages = [_stage(task, name, one, options, digest) for one in corpora]
        bundle = stages[-1].bundle
        config = {
            "model": name,
            "recipe": asdict(recipe) | paths | {"data": source.get("data")},
            "n_best": options.n_best,
            "precision": placement.precision,
            "source": source,
            "digest": digest,
            "rows": seen.packed(stages[-1].rows),
        }

        def claim() -> Path:
            lock = runs.claimed(options.out, name, options.resume, options.overwrite, task.picture_files)
            folder = held.enter_context(lock)
            if (folder / CONFIG).exists():
                _check_unchanged(folder, name, options, config | bundle.config())
                config["started_in"] = read_config(folder)["started_in"]
            write_config(folder, config | bundle.config())
            return folder

        folder, histories = distributed.from_leader(claim), list[History]()
        for stage in stages:
            stage.bundle.to(placement.device, placement.dtype)
            size = task.describe(stage.examples[bundle.names[0]][0])
            again = " again, with the held-out rows," * bool(histories)
            notice(f"training{again} on {size} of {corpus.name}, back end {placement.backend}, in {folder}")
            path = folder / (runs.CHECKPOINT if stage is stages[-1] else runs.TRIAL)
            with memory_advice(
                "in training; lower --batch-size, and add --resume to go on from the last epoch"
            ):
                histories.append(train(task, stage.bundle, stage.examples, options, placement, path))
        distributed.leave()
        if processes.is_leader():
            bundle.save_weights(folder)
            systems = [Neural(stage.bundle.freeze(), placement.graphs) for stage in stages]
            if (tuned := task.tuned(systems[0], corpus)) != stages[0].bundle.decoding:
                for stage in stages:
                    stage.bundle.decoding = tuned
                write_config(folder, config | bundle.config())
            fitted = [
                Fitted(one, stage.corpus, stage.rows) for one, stage in zip(systems, stages, strict=True)
            ]
            seconds = [row.pop("seconds") for row in histories[0]]
            metrics = {"backend": placement.backend, "epoch_seconds": seconds, "history": histories[0]}
            measured = next(one for one in reversed(fitted) if one.corpus.test)
            close_run(task, folder, measured, fitted[-1], options.n_best, metrics)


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
