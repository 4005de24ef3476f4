"""Checks an operation's tensors against its signature, and casts them to the dtypes that it runs in."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.kernels.signatures import Shape

MaybeTensors = Sequence[Tensor | None]
Shapes = Sequence[Shape | None]
Dtypes = list[tuple[int, torch.dtype]]  # places among some tensors, and a dtype for each

EXACT_DTYPES = {
    "lengths": torch.int64,
    "source_lengths": torch.int64,
    "targets": torch.int64,
    "banned": torch.bool,
}
HALVES = (torch.float16, torch.bfloat16)


def check_rank(name: str, tensor: Tensor, legend: str) -> None:
    """`legend` names the sizes, as in "T,B,I"."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if tensor.dim() != legend.count(",") + 1:
        raise ValueError(f"{name} must have the shape ({legend}), got {tuple(tensor.shape)}")


def autocast_dtype(lead: Tensor, device_type: str) -> torch.dtype | None:
    """The dtype that autocast gives a matrix product of `lead`, or None where it does not apply."""
    if device_type == "meta" or lead.dtype == torch.float64 or not torch.is_autocast_enabled(device_type):
        return None
    return torch.get_autocast_dtype(device_type)


def contiguous(tensors: MaybeTensors) -> list[Any]:
    return [tensor if tensor is None else tensor.contiguous() for tensor in tensors]


def converted(tensors: MaybeTensors, dtypes: Dtypes) -> list[Any]:
    """With those that `dtypes` lists made contiguous, and cast."""
    tensors = list(tensors)
    for place, dtype in dtypes:
        if (tensor := tensors[place]) is not None:
            tensors[place] = (tensor if tensor.dtype == dtype else tensor.to(dtype)).contiguous()
    return tensors


def reshaped(tensors: MaybeTensors, shapes: Shapes) -> list[Any]:
    """A shape of None drops its tensor."""
    return [
        None if tensor is None or shape is None else _in_shape(tensor, shape)
        for tensor, shape in zip(tensors, shapes, strict=True)
    ]


def _in_shape(tensor: Tensor, shape: Shape) -> Tensor:
    # The ranks come first, or `torch.compile` would guard on whether unrelated sizes are equal.
    return tensor if tensor.dim() == len(shape) and tensor.shape == shape else tensor.reshape(shape)


def shapes_of(tensors: MaybeTensors) -> Shapes:
    return [None if tensor is None else tensor.shape for tensor in tensors]


def checked_dtypes(
    signature: ModuleType, inputs: Any, options: Any, operand: torch.dtype, mixed: bool
) -> Dtypes:
    """Checks `inputs`. Operands are to run in `operand` and other floats in float32, or all in float64.

    All floats must come in the first input's dtype, except that state may be float32 beside
    half-precision operands. Under autocast (`mixed`) any mixture will do.
    """
    lead_name, device, given = inputs._fields[0], inputs[0].device, inputs[0].dtype
    other = torch.float64 if operand == torch.float64 else torch.float32
    dtypes = []
    for place, shape in enumerate(signature.shapes(inputs, options)):
        name, tensor = inputs._fields[place], inputs[place]
        if tensor is None:
            continue
        if tensor.shape != shape:
            raise ValueError(f"{name} must have the shape {tuple(shape)}, got {tuple(tensor.shape)}")
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but {lead_name} is on {device}")
        if name in EXACT_DTYPES:
            if tensor.dtype != EXACT_DTYPES[name]:
                raise TypeError(f"{name} must be {EXACT_DTYPES[name]}, got {tensor.dtype}")
            dtypes.append((place, tensor.dtype))
            continue
        is_operand = name in signature.OPERANDS
        is_wide_state = not is_operand and given in HALVES and tensor.dtype == torch.float32
        if not (tensor.dtype == given or is_wide_state or (mixed and tensor.is_floating_point())):
            raise TypeError(f"{name} is {tensor.dtype}, but {lead_name} is {given}")
        dtypes.append((place, operand if is_operand else other))
    return dtypes
