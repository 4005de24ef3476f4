"""Launches gate_cost.cu."""

import math

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda.launch import Kernel
from rnnlg_cuda.kernels.cuda.program import Arguments, program
from rnnlg_cuda.kernels.signatures.gate_cost import ETA, KNEE, XI, Inputs

WARPS = 8
PROGRAM = program(
    "gate_cost.cu", torch.float32, WARPS=WARPS, ETA=f"{ETA}f", KNEE=f"{KNEE}f", LOG_XI=f"{math.log(XI)}f"
)


def _common(inputs: Inputs, slopes: Tensor | None) -> Arguments:
    T, B, D = inputs.acts.shape
    return {**inputs._asdict(), "slopes": slopes, "T": T, "B": B, "D": D}


def forward(inputs: Inputs, slopes: Tensor | None, cost: Tensor) -> None:
    Kernel(PROGRAM, "gate_cost_forward", 32 * WARPS)(len(cost), _common(inputs, slopes) | {"cost": cost})


def backward(inputs: Inputs, slopes: Tensor, dcost: Tensor, dacts: Tensor | None, dd0: Tensor | None) -> None:
    T, B, _ = inputs.acts.shape
    arguments = _common(inputs, slopes) | {"dcost": dcost, "dacts": dacts, "dd0": dd0}
    Kernel(PROGRAM, "gate_cost_backward", 32 * WARPS)(-(-(T + 1) * B // WARPS), arguments)
