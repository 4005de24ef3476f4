"""Trains each network of a bundle in turn, with a checkpoint after every epoch."""

import json
import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda import InputError
from rnnlg_cuda.core.bundle import Bundle, read_tensors, write_tensors
from rnnlg_cuda.kernels.gpu import choices
from rnnlg_cuda.ops import plans
from train import processes
from train.console import progress
from train.engine.distributed import from_leader
from train.engine.loop import Trainer
from train.engine.numpy_losses import numpy_losses
from train.engine.objectives import LossFunction
from train.engine.options import Train
from train.engine.placement import Placement
from train.engine.task import Examples, Task

History = list[dict[str, Any]]  # a row for each epoch of each network


def make_trainer(
    task: Task[Any, Any, Any],
    bundle: Bundle[Any, Any],
    index: int,
    splits: tuple[Any, Any],
    options: Train,
    placement: Placement,
) -> Trainer:
    network, recipe, schedule = bundle.networks[index], options.recipe, options.schedule
    losses: LossFunction = network
    if placement.backend == "reference":
        losses = partial(numpy_losses, bundle.names[index], network)
    objective = task.objective(bundle, network, losses, splits, options, placement.graphs)
    epochs = recipe.epochs or max(schedule.epochs, math.ceil(schedule.fewest_updates / objective.steps))
    rate = recipe.learning_rate or schedule.peak_rate
    return Trainer(network, objective, epochs, rate, recipe.weight_decay, placement.graphs)


def train(
    task: Task[Any, Any, Any],
    bundle: Bundle[Any, Any],
    examples: Examples,
    options: Train,
    placement: Placement,
    path: Path,
) -> History:
    """Continues from the checkpoint at `path`, if any. Each network ends with its best epoch's weights."""
    recipe = options.recipe
    checkpoint = from_leader(lambda: read_tensors(path) if path.exists() else None)
    history, saved = _restore(bundle, *checkpoint, path) if checkpoint else ([], {})
    for index in range(history[-1]["network"] if history else 0, len(bundle.networks)):
        network = bundle.networks[index]
        if recipe.fine_tunes and not network.GENERATES:
            continue
        trainer = make_trainer(task, bundle, index, examples[bundle.names[index]], options, placement)
        best = [parameter.detach().clone() for parameter in network.parameters()]
        state = trainer.optimiser.state() | {f"best.{i}": tensor for i, tensor in enumerate(best)}
        state["best.figure"] = record = torch.tensor(math.inf, dtype=torch.float64)
        done = sum(row["network"] == index for row in history)
        if done:
            _copy_saved(state, saved, path)
        elif recipe.fine_tunes:  # it can do harm, so the starting point competes too
            record.fill_(trainer.objective.validate())
        label = bundle.names[index] + (
            f" ({index + 1} of {len(bundle.names)})" if len(bundle.names) > 1 else ""
        )
        with progress(label, trainer.epochs, done) as advance:
            for epoch in range(done, trainer.epochs):
                started = time.perf_counter()
                cost = trainer.epoch(epoch, (recipe.seed, index))
                seconds, figure = time.perf_counter() - started, trainer.objective.validate()
                if not math.isfinite(cost + figure):
                    raise InputError(f"training diverged in epoch {epoch + 1}; try a lower --learning-rate")
                if figure < record:
                    record.fill_(figure)
                    _copy(best, list(network.parameters()))
                history.append(
                    {"network": index, "epoch": epoch + 1, "train": cost, "valid": figure, "seconds": seconds}
                )
                weights = {f"weights.{name}": tensor for name, tensor in bundle.weights().items()}
                if processes.is_leader():
                    metadata = {"history": json.dumps(history), "kernels": json.dumps(choices.made)}
                    write_tensors(path, weights | state, metadata)
                advance(trainer.status(cost, figure))
        _copy(list(network.parameters()), best)
    return history


@torch.no_grad()
def _copy(targets: list[Any], sources: list[Any]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _copy_saved(state: dict[str, Tensor], saved: dict[str, Tensor], path: Path) -> None:
    if {name: t.shape for name, t in state.items()} != {name: t.shape for name, t in saved.items()}:
        raise InputError(f"{path}: the optimiser's state does not match the model")
    _copy(list(state.values()), [saved[name] for name in state])


def _restore(
    bundle: Bundle, tensors: dict[str, Tensor], metadata: dict[str, str], path: Path
) -> tuple[History, dict[str, Tensor]]:
    weights = {
        name.removeprefix("weights."): tensors.pop(name)
        for name in list(tensors)
        if name.startswith("weights.")
    }
    bundle.restore(weights, path)
    try:
        plans.adopt(json.loads(metadata.get("kernels", "{}")))  # another kernel would give other bits
        return json.loads(metadata["history"]), tensors
    except (KeyError, ValueError):
        raise InputError(f"{path}: damaged (it has no history)") from None
