"""What the launchers of the recurrent kernels share: sizes of blocks, and the time loop's arguments."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.cuda.program import Arguments, Program, program
from rnnlg_cuda.kernels.gpu.layer import Layer, LayerGradients, Tape
from rnnlg_cuda.kernels.signatures.recurrence import GATES

MAX_WIDTH = 128
STATIC_SHARED = 5 * 1024  # a bound on the time loop's own vectors, in bytes
# Every block loads all the weights for its one sequence, and a multiprocessor holds one such block. With more
# sequences than this for each step, as in a beam search, tiles that share their weights repay their launches.
MAX_ROWS_A_STEP = 1024


class Plan(NamedTuple):
    """How one layer runs as a block."""

    program: Program
    width: int
    dynamic_shared: int
    static_shared: int  # an upper bound

    def fits(self, device: torch.device) -> bool:
        return self.width <= MAX_WIDTH and self.dynamic_shared + self.static_shared <= launch.shared_limit(
            device
        )

    def kernel(self, name: str) -> launch.Kernel:
        return launch.Kernel(self.program, name, 2 * self.width, self.dynamic_shared)


def crowded(x: Tensor) -> bool:
    T, B, _ = x.shape
    return B > MAX_ROWS_A_STEP * T


def width_for(*sizes: int) -> int:
    return (max(sizes) + 15) // 16 * 16


def overflow_bytes(gates: int, width: int, held: int = 0) -> int:
    """The shared memory of a resident matrix when each thread has `held` float4s of it in registers."""
    share = (gates * width + 31) // 32 * 4
    return max(share - held, 0) * 16 * 2 * width


def plan(file: str, cell: str, dtype: torch.dtype, width: int, held: int, **constants: int) -> Plan:
    built = program(file, dtype, CELL=f'"cells/{cell}.cuh"', WIDTH=width, HELD_WEIGHTS=held, **constants)
    return Plan(built, width, overflow_bytes(GATES[cell], width, held), STATIC_SHARED)


def forward_arguments(layer: Layer, from_x: Tensor, outputs: Any, tape: Tape | None) -> Arguments:
    """`outputs` is any signature's Outputs with y, h and c."""
    T, B, _ = layer.x.shape
    return {
        "weight_hh": layer.weight_hh,
        "mask": layer.mask,
        "lengths": layer.lengths,
        "T": T,
        "B": B,
        "reverse": layer.reverse,
        "from_x": from_x,
        "bias_ih": layer.bias_ih,
        "bias_hh": layer.bias_hh,
        "h0": layer.h0,
        "c0": layer.c0,
        "y": outputs.y,
        "h": outputs.h,
        "c": outputs.c,
        "seen": tape and tape.seen,
        "kept": tape and tape.kept,
    }


def backward_arguments(layer: Layer, tape: Tape, grads: Any, found: LayerGradients) -> Arguments:
    T, B, I = layer.x.shape
    return {
        "weight_hh": layer.weight_hh,
        "mask": layer.mask,
        "lengths": layer.lengths,
        "T": T,
        "B": B,
        "reverse": layer.reverse,
        "x": layer.x,
        "kept": tape.kept,
        "dy": grads.y,
        "dh": grads.h,
        "dc": grads.c,
        "real_x": found.real_x,
        "dfrom_x": found.from_x,
        "dfrom_h": found.from_h,
        "dh0": found.h0,
        "dc0": found.c0,
        "I": I,
    }
