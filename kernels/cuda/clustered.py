"""Launches clustered.cu."""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import launch, unroll
from rnnlg_cuda.kernels.cuda.program import program
from rnnlg_cuda.kernels.gpu.layer import Layer, LayerGradients, Tape
from rnnlg_cuda.kernels.signatures.recurrence import GATES, Outputs

SIZES = range(129, 321)  # of H
BLOCKS = SLOTS = 8  # a cluster's blocks, and the most sequences that it takes
# A cluster lies within one group of multiprocessors. An H100 has seven or eight groups, and most hold two.
CLUSTERS_AT_ONCE = 14


class Kernels(NamedTuple):
    forward: launch.Kernel
    backward: launch.Kernel


@cache
def _kernels(cell: str, dtype: torch.dtype, H: int) -> Kernels:
    gates, units = GATES[cell], -(-H // 32) * 4
    threads, quarter = BLOCKS * units, -(-gates * units // 16)
    # In float4s. A thread may have 255 registers in a block of eight warps, and 168 in a larger one.
    held = 32 if threads <= 256 else 22 if cell == "lstm" else 24
    forward_bytes = SLOTS * threads * (8 + (4 if gates == 1 else 16))
    backward_bytes = SLOTS * (64 * quarter + 8 * threads)
    sizes = {"H": H, "UNITS": units, "FORWARD_BYTES": forward_bytes, "BACKWARD_BYTES": backward_bytes}
    built = program("clustered.cu", dtype, CELL=f'"cells/{cell}.cuh"', HELD_WEIGHTS=held, **sizes)

    def kernel(name: str, vectors: int, share: int) -> launch.Kernel:
        return launch.Kernel(built, name, threads, vectors + max(share - held, 0) * 16 * threads)

    return Kernels(
        kernel("clustered_forward", forward_bytes, gates * units // 4),
        kernel("clustered_backward", backward_bytes, 4 * quarter),
    )


def _kernels_for(layer: Layer) -> Kernels:
    return _kernels(layer.cell, layer.x.dtype, layer.weight_hh.shape[1])


def _blocks(B: int) -> int:
    """The fewest rounds of clusters that hold the batch, and then the fewest sequences in each cluster."""
    rounds = -(-B // (SLOTS * CLUSTERS_AT_ONCE))
    sequences = -(-B // (rounds * CLUSTERS_AT_ONCE))
    return BLOCKS * -(-B // sequences)


def variant(layer: Layer) -> Hashable:
    """Names the compiled code, which no T or B changes."""
    return layer.cell, layer.x.dtype, layer.weight_hh.shape[1]


def fits(layer: Layer) -> bool:
    device = layer.x.device
    return (
        layer.weight_hh.shape[1] in SIZES
        and max(kernel.shared for kernel in _kernels_for(layer)) <= launch.shared_limit(device)
        and launch.has_clusters(device)
    )


def forward(layer: Layer, from_x: Tensor, outputs: Outputs, tape: Tape | None) -> None:
    arguments = unroll.forward_arguments(layer, from_x, outputs, tape)
    _kernels_for(layer).forward(_blocks(layer.x.shape[1]), arguments)


def backward(layer: Layer, tape: Tape, grads: Outputs, found: LayerGradients) -> None:
    arguments = unroll.backward_arguments(layer, tape, grads, found)
    _kernels_for(layer).backward(_blocks(layer.x.shape[1]), arguments)
