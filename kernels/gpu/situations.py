"""What a call's card and settings mean for the schedule of a compiled cell."""

import torch

from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.gpu import OLDEST_FOR_HALVES
from rnnlg_cuda.kernels.signatures.scan import Call
from rnnlg_cuda.kernels.signatures.schedules import Situation

HALVES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}
SHARED_KB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 120: 99}  # that a block may ask for


def _precision(operand: torch.dtype, has_tf32: bool) -> str:
    """float32 products use tf32 exactly when PyTorch's own do."""
    if operand in HALVES:
        return HALVES[operand]
    return "tf32" if has_tf32 and torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


def situation_of(call: Call) -> Situation:
    return situation_for(call.state[0], call.operand)


def situation_for(like: torch.Tensor, operand: torch.dtype) -> Situation:
    """`like` is a tensor of the state."""
    device = like.device
    precision = _precision(operand, launch.has_tf32(device))
    return Situation(like.shape[0], precision, launch.shared_limit(device), launch.has_clusters(device))


def situation_on(target: str, B: int, operand: torch.dtype) -> Situation:
    """For a card that need not be here, such as "sm_90"."""
    targets = {f"sm_{arch}": arch for arch in SHARED_KB}
    if target not in targets:
        raise ValueError(f"the target must be one of {', '.join(targets)}, not {target!r}")
    arch = targets[target]
    precision = _precision(operand, True) if divmod(arch, 10) >= OLDEST_FOR_HALVES else "ieee"
    return Situation(B, precision, 1024 * SHARED_KB[arch], arch >= 90)
