"""What training starts from: new networks or another run's, and the options that a run supplies."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, get_args

import torch

from rnnlg_cuda.core.bundle import Bundle, saved_codec
from rnnlg_cuda.core.migrations import FORMAT_VERSION
from rnnlg_cuda.core.run_format import CONFIG, checking, read_config, read_precision
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.loading import load_bundle
from train.engine import runs
from train.engine.options import Recipe, Runtime, Train
from train.engine.task import Task
from train.readers.corpus import Splits


def _earlier(run: Path, model: str) -> Bundle[Any, Any]:
    earlier = load_bundle(run)
    if earlier.model != model:
        raise InputError(f"{run} holds a model of the kind {earlier.model}, not {model}")
    return earlier


def _resumed_codec(task: Task[Any, Any, Any], options: Train, digest: str) -> Any:
    """That of a run which an earlier release started. This one may learn another from the same corpus."""
    if not (options.resume and options.out and (options.out / CONFIG).exists()):
        return None
    saved = read_config(options.out)
    if saved["started_in"] == FORMAT_VERSION or saved.get("digest") != digest:
        return None
    with checking(options.out / CONFIG):
        return saved_codec(task.family, saved)


def starting_bundle(
    task: Task[Any, Any, Any], model: str, corpus: Splits[Any], options: Train, digest: str = ""
) -> Bundle[Any, Any]:
    recipe = options.recipe
    earlier = None if recipe.init is None else _earlier(recipe.init, model)
    if earlier:
        for key, value in asdict(earlier.architecture).items():
            if key not in earlier.architecture.ADJUSTABLE and getattr(options.architecture, key) != value:
                raise InputError(f"--{key.replace('_', '-')} must stay as it is in {recipe.init}: {value}")
        if recipe.ensemble not in (1, len(earlier.generators)):
            raise InputError(f"{recipe.init} decides the size of the ensemble")
    codec = task.codec(model, corpus, options, earlier.codec if earlier else None)
    codec = _resumed_codec(task, options, digest) or codec
    names = task.networks(model, options, earlier.names if earlier else None)

    torch.manual_seed(recipe.seed)
    bundle = Bundle.fresh(task.family, names, codec, options.architecture, options.decoding)
    task.initialise(bundle, options)
    for network, trained in zip(bundle.networks, earlier.networks if earlier else (), strict=False):
        network.adopt(trained)
    return bundle


def inherited_options(name: str, options: Train) -> Train | None:
    """A resumed run supplies all its options. One named by --init supplies its network and decoding."""
    out = options.out or (runs.latest(name) if options.resume else None)
    plain = type(options)(out=out)
    if options.resume and out and (out / CONFIG).exists():
        return saved_options(name, out, plain)
    if options.recipe.init is None:
        return plain if out else None
    start = _earlier(options.recipe.init, name)
    if options.recipe.fine_tunes:
        data = read_config(options.recipe.init).get("source", {}).get("data")
        plain = replace(plain, recipe=replace(plain.recipe, data=data))
    return replace(plain, architecture=start.architecture, decoding=start.decoding)


def path_fields(recipe: Recipe) -> list[str]:
    return [field.name for field in fields(recipe) if Path in get_args(field.type)]


def saved_options(name: str, run: Path, plain: Train) -> Train:
    config = read_config(run)
    if config["model"] != name or "recipe" not in config:
        raise InputError(f"{run} was not trained by the command {name}")
    precision = read_precision(run)
    with checking(run / CONFIG):
        saved: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in config["recipe"].items()
        }
        saved |= {key: Path(saved[key]) for key in path_fields(plain.recipe) if saved[key]}
        return replace(
            plain,
            n_best=config["n_best"],
            recipe=type(plain.recipe)(**saved),
            architecture=type(plain.architecture)(**config["architecture"]),
            decoding=type(plain.decoding)(**config["decoding"]),
            runtime=Runtime(precision=precision),
        )
