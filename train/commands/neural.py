"""`sclstm`, `hlstm` and `encdec`: train, then decode and score the test split."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.options import Architecture, Decoding
from rnnlg_cuda.run_format import CONFIG, read_config, write_config
from train import runs
from train.console import notice
from train.encoding import encode
from train.evaluation import close_run
from train.options import Train
from train.placement import placed
from train.recipe import Recipe
from train.starting import starting_bundle
from train.systems import Neural
from train.training import train


def saved_defaults(name: str, options: Train) -> Train | None:
    """A resumed run supplies all its options. One named by --init supplies its network and decoding."""
    out = options.out or (runs.latest(name) if options.resume else None)
    if options.resume and out and (out / CONFIG).exists():
        return replace(_saved_options(name, out), out=out)
    if options.recipe.init is None:
        return Train(out=out) if out else None
    start = Bundle.load(options.recipe.init)
    same_data = options.recipe.objective == "discriminative"
    data = read_config(options.recipe.init).get("source", {}).get("data") if same_data else None
    return Train(out=out, recipe=Recipe(data=data), architecture=start.architecture, decoding=start.decoding)


def _saved_options(name: str, run: Path) -> Train:
    config = read_config(run)
    if config["model"] != name or "recipe" not in config:
        raise InputError(f"{run} was not trained by the command {name}")
    try:
        paths = {
            key: Path(config["recipe"][key]) for key in ("init", "word_vectors") if config["recipe"][key]
        }
        recipe = Recipe(**config["recipe"] | paths | {"rerankers": tuple(config["recipe"]["rerankers"])})
        architecture, decoding = Architecture(**config["architecture"]), Decoding(**config["decoding"])
        return Train(n_best=config["n_best"], recipe=recipe, architecture=architecture, decoding=decoding)
    except (KeyError, TypeError) as error:
        raise InputError(f"{run / CONFIG}: damaged (bad or missing {error})") from None


def run(name: str, options: Train, source: dict[str, Any] | None = None) -> None:
    """`source` names the corpus, where `--data` cannot."""
    recipe, out = options.recipe, options.out
    if recipe.init and out and recipe.init.resolve() == out.resolve():
        raise InputError("--out must differ from --init, which is never changed")
    source = source or runs.data_source(recipe.data, recipe.seed)
    with placed(options.runtime) as placement:
        corpus = runs.open_source(source)
        notice(*corpus.notices)
        learnt = corpus.share(recipe.share)
        bundle = starting_bundle(name, learnt, recipe, options.architecture, options.decoding)
        splits = encode(bundle.codec, learnt.train), encode(bundle.codec, learnt.valid)
        longest = max(map(len, splits[0].sentences))
        bundle.decoding = replace(bundle.decoding, max_length=max(bundle.decoding.max_length, longest + 1))

        paths = {key: path.absolute() for key in ("init", "word_vectors") if (path := getattr(recipe, key))}
        settings = asdict(recipe) | paths | {"data": source.get("data")}
        config = {"recipe": settings, "n_best": options.n_best, "source": source, "digest": learnt.digest()}
        config = {"model": name} | config | bundle.config()
        with runs.claimed(out, name, options.resume, options.overwrite) as folder:
            if (folder / CONFIG).exists():
                _check_unchanged(folder, config)
            write_config(folder, config)
            bundle.to(placement.device, placement.dtype)
            size = f"{len(learnt.train):,} sentences of {corpus.name}"
            notice(f"training on {size}, back end {placement.backend}, in {folder}")
            history = train(bundle, splits, recipe, placement, folder)
            bundle.save_weights(folder)
            metrics = {"backend": placement.backend, "epoch_seconds": [row.pop("seconds") for row in history]}
            close_run(
                folder,
                Neural(bundle, placement.graphs),
                corpus,
                options.n_best,
                metrics | {"history": history},
            )


def _check_unchanged(folder: Path, config: dict[str, Any]) -> None:
    """Decoding options may change on resuming, and the corpus may move; what is learnt may not change."""
    saved, now = read_config(folder), json.loads(json.dumps(config, default=str))
    for group in ("recipe", "architecture"):
        for key, value in now[group].items():
            if (
                key not in ("data", "init", "word_vectors")
                and (before := saved.get(group, {}).get(key)) != value
            ):
                flag = key.replace("_", "-")
                raise InputError(
                    f"{folder} was started with --{flag} {before}, and cannot resume with {value}"
                )
    if any(saved.get(key) != now[key] for key in ("digest", "networks", "vocabulary", "ontology")):
        raise InputError(
            f"{folder} was started on other data, or from another run, and cannot resume with this"
        )
