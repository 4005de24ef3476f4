"""A network's losses and gradients computed by `reference/`, for `--reference`."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.models.network import Batch, Losses, Network


def numpy_batch(batch: Batch) -> dict[str, Any]:
    tensors = {"words": batch.words, "targets": batch.targets, "lengths": batch.lengths} | batch.given
    return {name: tensor.numpy() for name, tensor in tensors.items()}


class _Reference(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, model: Any, batch: dict[str, Any], names: list[str], *weights: Tensor) -> Any:
        arrays = {name: weight.detach().numpy() for name, weight in zip(names, weights, strict=True)}
        results, ctx.cache = model.forward(arrays, batch)
        ctx.model, ctx.names = model, names
        return tuple(map(torch.from_numpy, (results["nll"], results["extra"], *results.get("state", ()))))

    @staticmethod
    def backward(ctx: Any, *douts: Tensor) -> Any:
        grads = ctx.model.backward(ctx.cache, {"nll": douts[0].numpy(), "extra": douts[1].numpy()})
        return None, None, None, *(torch.from_numpy(grads[name]).contiguous() for name in ctx.names)


def numpy_losses(name: str, network: Network, batch: Batch) -> Losses:
    model, weights = import_module(f"rnnlg_cuda.reference.models.{name}"), dict(network.named_parameters())
    arrays = numpy_batch(network.with_noise(batch))
    nll, extra, *state = _Reference.apply(model, arrays, list(weights), *weights.values())
    return Losses(nll, extra, tuple(state))
