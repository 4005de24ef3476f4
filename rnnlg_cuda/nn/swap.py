"""Puts the fused modules into an existing model, takes them out again, and freezes them."""

import warnings
from typing import Literal, TypeVar

import torch
from torch.nn.utils.parametrize import type_before_parametrizations

from rnnlg_cuda.nn.additive_attention import AdditiveAttention
from rnnlg_cuda.nn.cells import GRUCell, LSTMCell, RNNCell
from rnnlg_cuda.nn.drop_in import DropIn, change_class
from rnnlg_cuda.nn.freezing import Freezable
from rnnlg_cuda.nn.packing import mark
from rnnlg_cuda.nn.recurrence import GRU, LSTM, RNN
from rnnlg_cuda.ops.frozen import FORMATS

Model = TypeVar("Model", bound=torch.nn.Module)

OURS: dict[type, type] = {ours.REPLACES: ours for ours in (LSTM, GRU, RNN, LSTMCell, GRUCell, RNNCell)}
SLOWER = (
    "writes to some weights cannot be seen, so each call compares them with their {weights} copy, which is "
    "slower than float32. Delete any state_dict, view or autograd graph that holds them. Shared and mapped "
    "weights are faster in float32"
)


def fuse(model: Model) -> Model:
    """Converts each torch.nn LSTM, GRU and RNN in `model`, and each of their cells, in place, and returns it.

    The modules keep their identity, parameters and hooks, so optimisers and tied weights are unaffected.
    Subclasses of those six are left alone, since they may have changed what `forward` means. It warns if
    the model has nothing to convert, and nothing that is fused already.
    """
    _convert(model)
    if not any(isinstance(module, Freezable | AdditiveAttention) for module in model.modules()):
        warnings.warn(_nothing_found("fuse", model), stacklevel=2)
    return model


def _convert(model: torch.nn.Module) -> None:
    for module in model.modules():
        if ours := OURS.get(type_before_parametrizations(module)):
            change_class(module, ours)


def _nothing_found(function: str, model: torch.nn.Module) -> str:
    opening = f"rnnlg_cuda.{function} found nothing to convert in this {type(model).__name__}"
    subclasses = {type(module).__name__ for module in model.modules() if isinstance(module, tuple(OURS))}
    if subclasses:
        return (
            f"{opening}: it leaves subclasses of torch's modules alone ({', '.join(sorted(subclasses))}). "
            "Derive yours from rnnlg_cuda.nn's, and call it before fully_shard"
        )
    return (
        f"{opening}: it holds no torch.nn LSTM, GRU or RNN, and none of their cells. "
        "For a cell of your own, use rnnlg_cuda.nn.Scan"
    )


def unfuse(model: Model) -> Model:
    """Undoes `fuse` and `freeze`, in place, for what needs torch's exact classes. Returns `model`."""
    fused = [module for module in model.modules() if isinstance(module, DropIn) and module._is_stock()]
    for module in fused:
        module._check_torch_can_stand_in()
    freeze(model, None)
    for module in fused:
        module._become_torchs()
    return model


def freeze(model: Model, weights: Literal["float32", "bfloat16", "int8"] | None = "float32") -> Model:
    """Fuses `model` in place, calls `eval()`, packs its recurrent weights once, and returns it.

    The parameters and the state_dict stay as they are. The packed copies follow every write to them.
    A frozen model refuses to train. It warns if the model has nothing to freeze.

    Args:
        weights: the type of the packed copies, which the CPU kernels read. None thaws the model.

    Example:
        >>> model = freeze(torch.nn.LSTM(32, 64), weights="int8")
        >>> with torch.inference_mode():
        ...     output, state = model(torch.randn(10, 3, 32))
    """
    if weights is not None:
        if weights not in FORMATS:
            raise ValueError(f"weights must be one of {', '.join(FORMATS)}, not {weights!r}")
        _convert(model)
        model.eval()
    found = [module for module in model.modules() if isinstance(module, Freezable)]
    for module in found:
        module._freeze(weights)
    mark(model, weights)
    # Loading a run freezes each of its networks, recurrent or not.
    if weights is not None and not found and not type(model).__module__.startswith("rnnlg_cuda.families."):
        warnings.warn(_nothing_found("freeze", model), stacklevel=2)
    if any(module._frozen and module._frozen.compares_at_each_call() for module in found):
        warnings.warn(SLOWER.format(weights=weights), stacklevel=2)
    return model
