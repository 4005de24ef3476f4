"""Training the text models, against the same models built from torch.nn's parts.

It times the runs that `python -m bench texts` leaves, on their own corpora.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.measure import OURS, Case, Planned, Run, on, tensors_agree
from bench.measure import OUTPUT_PRODUCTS as FLOOR
from bench.runs import torch_parts
from bench.runs.jobs import FOLDER
from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.network import Losses
from rnnlg_cuda.core.run_format import read_config
from rnnlg_cuda.core.tokens import Batch, TokenNetwork
from rnnlg_cuda.loading import load_bundle
from rnnlg_cuda.ops.adamw import MAX_NORM, AdamW
from train.engine.placement import Placement
from train.engine.training import make_trainer
from train.families import interface_of, task_of

PEER = "torch.nn"
PEERS = {"lm": torch_parts.Lm, "seq2seq": torch_parts.Translator, "poetry": torch_parts.Poet}
TIMED = ("lm-lstm", "translation-default", "poetry")
UPDATES, RATE = 12, 1e-5


def _opened(run: Path, device: torch.device) -> tuple[Bundle, Any]:
    bundle = load_bundle(run).to(device)
    return bundle, task_of(bundle.model).load(read_config(run)["source"], bundle.model)


def _batches(bundle: Bundle, corpus: Any) -> list[Batch]:
    """The first of an epoch, as the training loop would draw them."""
    task, options = task_of(bundle.model), interface_of(bundle.model).commands[bundle.model].options()
    splits, network, seen = task.examples(bundle, corpus, options)[bundle.names[0]], bundle.networks[0], []
    objective: Any = make_trainer(
        task, bundle, 0, splits, options, Placement("cpu", network.device)
    ).objective

    def record(batch: Batch) -> Losses:
        seen.append(batch)
        return network.losses(batch)

    objective.losses = record
    with torch.no_grad():
        for rows, shape in objective.plan(np.random.default_rng(0))[:UPDATES]:
            objective.loss(torch.from_numpy(rows).to(network.words.device), *shape)
    return seen


def _output_products(network: TokenNetwork, rows: Sequence[int], backward: bool) -> Run:
    """torch's own products with the output layer, into memory that is already there."""
    weight = network.words.detach()
    y, logits = torch.randn(max(rows), weight.shape[1]).to(weight), weight.new_zeros(max(rows), len(weight))
    dy, dweight = torch.empty_like(y), torch.empty_like(weight)

    def run() -> None:
        for n in rows:
            torch.mm(y[:n], weight.T, out=logits[:n])
            if backward:
                torch.mm(logits[:n], weight, out=dy[:n])
                torch.mm(logits[:n].T, y[:n], out=dweight)

    return run


def _check_same_model(ours: TokenNetwork, peer: Any, batch: Batch) -> None:
    """Without dropout. The embeddings' gradient passes through every other part."""
    costs = ours.losses(batch).nll.mean(), peer.eval()(batch)
    found = (
        [cost, *torch.autograd.grad(cost, model.words)]
        for cost, model in zip(costs, (ours, peer), strict=True)
    )
    if not tensors_agree(*found):
        raise AssertionError(f"{type(peer).__name__} is not the same model as ours")


def training_case(run: Path, device: torch.device) -> Case:
    bundle, corpus = _opened(run, device)
    batches, ours = _batches(bundle, corpus), bundle.networks[0]
    peer = PEERS[bundle.model](ours).to(device)
    _check_same_model(ours, peer, batches[-1])
    optimiser = AdamW(list(ours.train().parameters()), 0.1)
    optimiser.rate.fill_(RATE)
    theirs = torch.optim.AdamW(peer.train().parameters(), RATE, weight_decay=0.1, fused=True)

    def our_update(batch: Batch) -> Tensor:
        cost = ours(batch).nll.mean()
        optimiser.step(torch.autograd.grad(cost, optimiser.parameters))
        return cost.detach()

    def their_update(batch: Batch) -> Tensor:
        theirs.zero_grad()
        (cost := peer(batch)).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), MAX_NORM, foreach=True)
        theirs.step()
        return cost.detach()

    runs: dict[str, Run] = {
        OURS: on("fused", lambda: float(sum(map(our_update, batches)))),
        PEER: lambda: float(sum(map(their_update, batches))),
        FLOOR: _output_products(ours, [int(batch.lengths.sum()) for batch in batches], backward=True),
    }
    shape = {"model": bundle.model, "B": len(batches[0].lengths), "H": ours.hidden, "V": len(ours.words)}
    # The two draw different dropout masks, so their costs are only close.
    return Case(
        "training",
        shape,
        runs,
        unlike=(FLOOR,),
        agree=lambda a, b: abs(a - b) < 0.02 * b,
        memory=False,
        rounds=5,
    )


def cases(device: torch.device) -> Iterator[Planned]:
    for name in TIMED:
        yield partial(training_case, FOLDER / name, device)
