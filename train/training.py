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
from rnnlg_cuda.models.bundle import Bundle, read_tensors, write_tensors
from rnnlg_cuda.models.candidates import is_generator
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.models.writer import Writer
from train.console import progress
from train.discriminative import Discriminative
from train.encoding import Encoded
from train.loop import Trainer
from train.numpy_losses import numpy_losses
from train.objectives import Likelihood, LossFunction, Objective
from train.placement import Placement
from train.recipe import Recipe
from train.runs import CHECKPOINT

# objective: (epochs, peak rate, the fewest updates, for which a small corpus gets more epochs)
DEFAULTS = {"likelihood": (20, 8e-3, 400), "discriminative": (4, 1e-3, 0)}

History = list[dict[str, Any]]  # a row for each epoch of each network


def make_trainer(
    bundle: Bundle, index: int, splits: tuple[Encoded, Encoded], recipe: Recipe, placement: Placement
) -> Trainer:
    network = bundle.networks[index]
    losses: LossFunction = network
    if placement.backend == "reference":
        losses = partial(numpy_losses, bundle.names[index], network)
    objective: Objective
    if recipe.objective == "discriminative":
        assert isinstance(network, Writer)
        objective = Discriminative(network, losses, bundle.codec, splits, recipe, bundle.decoding)
    else:
        objective = Likelihood(
            losses, Sentences(network, *splits[0]), Sentences(network, *splits[1]), recipe.batch_size
        )
    epochs, rate, fewest = DEFAULTS[recipe.objective]
    epochs = recipe.epochs or max(epochs, math.ceil(fewest / objective.steps))
    return Trainer(
        network, objective, epochs, recipe.learning_rate or rate, recipe.weight_decay, placement.graphs
    )


def train(
    bundle: Bundle, splits: tuple[Encoded, Encoded], recipe: Recipe, placement: Placement, run: Path
) -> History:
    """Continues from the run's checkpoint, if it has one. Each network ends with its best epoch's weights."""
    path = run / CHECKPOINT
    history, saved = _restore(bundle, path) if path.exists() else ([], {})
    for index in range(history[-1]["network"] if history else 0, len(bundle.networks)):
        network = bundle.networks[index]
        if recipe.objective == "discriminative" and not is_generator(network):
            continue
        trainer = make_trainer(bundle, index, splits, recipe, placement)
        best = [parameter.detach().clone() for parameter in network.parameters()]
        state = trainer.optimiser.state() | {f"best.{i}": tensor for i, tensor in enumerate(best)}
        state["best.figure"] = record = torch.tensor(math.inf, dtype=torch.float64)
        done = sum(row["network"] == index for row in history)
        if done:
            _copy_saved(state, saved, path)
        elif recipe.objective == "discriminative":  # it can do harm, so the starting point competes too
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
                write_tensors(path, weights | state, {"history": json.dumps(history)})
                advance(f"cost {cost:.3f}, validation {figure:.4f} {trainer.objective.figure}")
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


def _restore(bundle: Bundle, path: Path) -> tuple[History, dict[str, Tensor]]:
    tensors, metadata = read_tensors(path)
    weights = {
        name.removeprefix("weights."): tensors.pop(name)
        for name in list(tensors)
        if name.startswith("weights.")
    }
    bundle.restore(weights, path)
    try:
        return json.loads(metadata["history"]), tensors
    except (KeyError, ValueError):
        raise InputError(f"{path}: damaged (it has no history)") from None
