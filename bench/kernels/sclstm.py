"""The SC-LSTM layer, forward and backward."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from bench.kernels.peers import twin_runs, with_graphs, with_tf32
from bench.measure import OURS, Case, Planned, on, with_gradients
from rnnlg_cuda import nn

LIVE = 4


def case(
    device: torch.device,
    work: str,
    T: int,
    B: int,
    H: int,
    D: int,
    peers: bool = True,
    compiled: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Case:
    torch.manual_seed(0)
    layer = nn.SCLSTM(H, H, D, device=device, dtype=dtype)
    plain = torch.nn.LSTM(H, H, device=device, dtype=dtype)
    x = torch.randn(T, B, H, device=device, dtype=dtype, requires_grad=True)
    d0 = (torch.rand(B, D, device=device).argsort(dim=1) < LIVE).to(dtype)
    inputs = [x, *layer.parameters()]
    runs = {OURS: on("fused", with_gradients(lambda: layer(x, d0)[0], inputs))}
    simpler = with_graphs(
        with_tf32({"torch.nn.LSTM": with_gradients(lambda: plain(x)[0], [x, *plain.parameters()])}, x), device
    )
    if peers:
        runs = twin_runs(lambda: layer(x, d0)[0], inputs, compiled) | simpler
    weights = 8 * H * H + 3 * H * LIVE
    moved = x.element_size() * (4 * T * B * H + 2 * sum(p.numel() for p in layer.parameters()))
    shape: dict[str, Any] = {"T": T, "B": B, "H": H, "D": D}
    if dtype != torch.float32:
        shape["dtype"] = str(dtype).removeprefix("torch.")
    return Case(work, shape, runs, 6 * T * B * weights, moved, 2 * T, unlike=tuple(simpler) if peers else ())


def cases(device: torch.device) -> Iterator[Planned]:
    T = 32 if device.type == "cuda" else 20
    for B in (64, 16, 1):
        yield partial(
            case, device, "sclstm", T, B, 80, 139, compiled=B == 64 or (B == 1 and device.type == "cpu")
        )
    yield partial(case, device, "sclstm", T, 64, 80, 28)
    yield partial(case, device, "sclstm", T, 64, 256, 139)
    if device.type == "cuda":
        yield partial(case, device, "sclstm in bfloat16", T, 64, 80, 139, dtype=torch.bfloat16)
    for steps, B, D in [(T, 64, 30), (10 * T, 64, 30), (T, 640, 30), (T, 64, 300), (T, 64, 3000)]:
        yield partial(case, device, "sclstm growth", steps, B, 80, D, peers=False)
