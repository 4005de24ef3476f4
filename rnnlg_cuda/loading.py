"""Opens the model in a run folder, whatever its family."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rnnlg_cuda.core.bundle import Bundle, read_tensors
from rnnlg_cuda.core.run_format import CONFIG, WEIGHTS, checking, read_config
from rnnlg_cuda.core.system import Baseline
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families import BASELINES, family_of


def load_baseline(run: Path) -> Baseline[Any, Any] | None:
    config = read_config(run)
    return family_of(config["model"]).baseline(config) if config["model"] in BASELINES else None


def load_bundle(run: Path) -> Bundle[Any, Any]:
    config = read_config(run)
    if "baseline" in config:
        raise InputError(f"{run} holds the {config['model']} baseline, and this needs a neural model")
    if not (run / WEIGHTS).is_file():
        raise InputError(f"{run} has no {WEIGHTS}; if training was interrupted, continue it with --resume")
    with checking(run / CONFIG):
        bundle = Bundle.from_config(family_of(config["model"]), config)
    bundle.restore(read_tensors(run / WEIGHTS)[0], run / WEIGHTS)
    return bundle


def load_ensemble(runs: Sequence[str | Path]) -> Bundle[Any, Any]:
    first, *others = (load_bundle(Path(run)) for run in runs)
    for run, other in zip(runs[1:], others, strict=True):
        if other.codec != first.codec or other.family != first.family:
            raise InputError(
                f"{runs[0]} and {run} cannot be an ensemble: their vocabularies or ontologies differ"
            )
        first.names, first.networks = first.names + other.names, first.networks + other.networks
    return first
