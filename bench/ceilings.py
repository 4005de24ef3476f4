"""The machine's measured limits, from which each operation's floor follows."""

import ctypes
import time
from functools import partial
from pathlib import Path

import torch

from bench.measure import on, seconds
from rnnlg_cuda import nn
from rnnlg_cuda.kernels.cpu.build import build

TRIES = 7


def _cpu_flops() -> float:
    function = ctypes.CDLL(str(build(Path(__file__).parent / "fma"))).multiply_adds
    function.restype, function.argtypes = ctypes.c_double, (ctypes.c_int, ctypes.c_int64)
    started = time.perf_counter()
    return function(torch.get_num_threads(), 20_000_000) / (time.perf_counter() - started)


def _gpu_flops(device: torch.device, dtype: torch.dtype) -> float:
    matrix = torch.randn(4096, 4096, device=device, dtype=dtype)
    return 2 * 4096**3 / seconds(partial(torch.mm, matrix, matrix), device, 5)


@torch.no_grad()
def dependent_step(device: torch.device) -> dict[str, float]:
    """One step of our own narrowest LSTM: a product, then two dependent activations."""
    layer = nn.LSTM(1, 1, device=device)
    short, long = (on("fused", partial(layer, torch.randn(T, 1, 1, device=device))) for T in (100, 5100))
    fastest = [min(seconds(run, device) for _ in range(TRIES)) for run in (short, long)]
    return {"step_seconds": (fastest[1] - fastest[0]) / 5000}


def rates(device: torch.device) -> dict[str, float]:
    """Bytes and operations a second. None of our kernels takes part."""
    source = torch.randn(1 << 26, device=device)
    target = torch.zeros_like(source)
    found = {
        "bytes": max(8 * len(source) / seconds(partial(target.copy_, source), device) for _ in range(TRIES))
    }
    if device.type == "cpu":
        found["float32"] = max(_cpu_flops() for _ in range(TRIES))
    for name in ("float32", "float16", "bfloat16") if device.type == "cuda" else ():
        found[name] = max(_gpu_flops(device, getattr(torch, name)) for _ in range(TRIES))
    return found


def ceilings(device: torch.device) -> dict[str, float]:
    return rates(device) | dependent_step(device)
