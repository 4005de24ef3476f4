"""Made-up inputs on which a hand-written GPU kernel is checked.

They have a real call's dtypes, widths and optional inputs, and so run the same compiled code.
"""

from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.ops.variants import FREE_AXES

SMALL = {"T": 3, "B": 109, "S": 3, "N": 5}  # B fills all eight slots of each cluster but the last


def small_case(real: Any, options: Any, random: torch.Generator) -> Any:
    """On the CPU."""
    return real._make(
        None if like is None else _drawn(name, real, options, random).to(like.dtype)
        for name, like in real._asdict().items()
    )


def _drawn(name: str, real: Any, options: Any, random: torch.Generator) -> Tensor:
    axes = FREE_AXES.get(name, "")
    shape = (*(SMALL[axis] for axis in axes), *getattr(real, name).shape[len(axes) :])
    drawn = torch.randn(shape, generator=random, dtype=torch.float32, device="cpu")
    if name.endswith("lengths"):
        drawn = (3 + torch.arange(shape[0], device="cpu")) % 4
    elif name == "targets":
        drawn = torch.linspace(-1, len(real.weight) - 1, shape[0], device="cpu")
    elif name == "banned":
        drawn = drawn > 1
    elif name == "mask":
        drawn = 2.0 * (drawn > 0)
    elif name in ("acts", "d0") and hasattr(real, "acts"):
        drawn *= shape[-1] ** -0.5  # or every step would be past the knee of the gate cost
    elif name == "d0":  # one dense row, and the others with about four features
        drawn[1:] *= torch.rand(drawn[1:].shape, generator=random, device="cpu") < 4 / shape[1]
    elif name.startswith("weight") or name == "v":
        drawn *= shape[-1] ** -0.5
    if getattr(options, "cell", "") == "rnn_relu":
        drawn = _off_the_kink(name, drawn)
    return drawn


def _off_the_kink(name: str, drawn: Tensor) -> Tensor:
    """Gives all of a ReLU unit's terms one sign. Near zero, rounding would switch its gradient on or off."""
    if not name.startswith(("weight", "bias")):
        return drawn.abs()
    drawn = drawn.abs() * (drawn.shape[1] ** -0.5 if drawn.dim() == 2 else 1)
    drawn[1::2] *= -1
    return drawn
