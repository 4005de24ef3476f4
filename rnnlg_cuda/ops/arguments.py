"""Checks an operation's tensors against its signature, and casts them to the dtypes that it runs in."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

MaybeTensors = Sequence[Tensor | None]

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


def contiguous(kind: Any, tensors: MaybeTensors) -> Any:
    return kind._make([tensor if tensor is None else tensor.contiguous() for tensor in tensors])


def prepare(
    signature: ModuleType, inputs: Any, options: Any, operand: torch.dtype, mixed: bool
) -> tuple[Any, bool, bool]:
    """Returns `inputs`, contiguous, with operands in `operand` and other floats in float32 (or all in
    float64); whether any needs a gradient; and whether any is empty. One pass, since it runs at every call.

    All floats must come in the first input's dtype, except that state may be float32 beside
    half-precision operands. Under autocast (`mixed`) any mixture will do.
    """
    names, lead = inputs._fields, inputs[0]
    device, given = lead.device, lead.dtype
    other = torch.float64 if operand == torch.float64 else torch.float32
    if not given.is_floating_point:
        raise TypeError(f"{names[0]} must be a floating-point tensor, got {given}")
    uniform = given if given == operand == other else None
    prepared, learnt, empty = [], False, False
    for name, tensor, shape in zip(names, inputs, signature.shapes(inputs, options), strict=True):
        if tensor is not None:
            if tensor.shape != shape:
                raise ValueError(f"{name} must have the shape {tuple(shape)}, got {tuple(tensor.shape)}")
            if tensor.device != device:
                raise ValueError(f"{name} is on {tensor.device}, but {names[0]} is on {device}")
            if (dtype := tensor.dtype) != EXACT_DTYPES.get(name, uniform):
                if name in EXACT_DTYPES:
                    raise TypeError(f"{name} must be {EXACT_DTYPES[name]}, got {dtype}")
                is_operand = name in signature.OPERANDS
                wide_state = not is_operand and given in HALVES and dtype == torch.float32
                if not (dtype == given or wide_state or (mixed and dtype.is_floating_point)):
                    raise TypeError(f"{name} is {dtype}, but {names[0]} is {given}")
                tensor = tensor.to(operand if is_operand else other)
            tensor, learnt, empty = (
                tensor.contiguous(),
                learnt or tensor.requires_grad,
                empty or tensor.numel() == 0,
            )
        prepared.append(tensor)
    return type(inputs)(*prepared), learnt, empty
