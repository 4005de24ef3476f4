"""LSTM and GRU layers against torch.nn's (oneDNN or cuDNN), forward and backward."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from bench.kernels import flash_rnn
from bench.kernels.peers import twin_runs, uses_cudnn, with_graphs, with_tf32
from bench.measure import AUTO, OURS, Case, Planned, Run, cudnn_tf32, on, with_gradients
from rnnlg_cuda import nn

TORCH_KERNELS = {f"aten::{cell}{step}" for cell in ("lstm", "gru", "rnn_tanh") for step in ("", "_cell")}


@cudnn_tf32(True)
def _handed_over(run: Run) -> bool:
    """Whether the module calls torch's kernel by default. Its first call may try several, to choose."""
    on("auto", run)()
    with torch.autograd.profiler.profile() as profile:
        on("auto", run)()
    return any(event.name() in TORCH_KERNELS for event in profile.kineto_results.events())


def _pair(
    kind: str, H: int, device: torch.device, dtype: torch.dtype
) -> tuple[torch.nn.Module, torch.nn.Module]:
    torch.manual_seed(0)
    ours, theirs = (getattr(home, kind)(H, H, device=device, dtype=dtype) for home in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def layer_case(
    device: torch.device,
    kind: str,
    T: int,
    B: int,
    H: int,
    ragged: bool = False,
    dtype: torch.dtype = torch.float32,
    twins: bool = False,
) -> Case:
    ours, theirs = _pair(kind, H, device, dtype)
    x = torch.randn(T, B, H, device=device, dtype=dtype, requires_grad=True)
    host_lengths = torch.randint(1, T + 1, (B,)) if ragged else torch.full((B,), T)
    lengths = host_lengths.to(device) if ragged else None
    live = (torch.arange(T)[:, None] < host_lengths)[:, :, None].to(x)

    def packed() -> Tensor:
        return pad_packed_sequence(
            theirs(pack_padded_sequence(x, host_lengths, enforce_sorted=False))[0], total_length=T
        )[0]

    def forward() -> Tensor:
        return ours(x, lengths=lengths)[0]

    mine, other = [x, *ours.parameters()], [x, *theirs.parameters()]
    runs = (
        twin_runs(forward, mine, compiled=True)
        if twins
        else with_graphs({OURS: on("fused", with_gradients(forward, mine))}, device)
    )
    padded = with_gradients(lambda: theirs(x)[0] * live if ragged else theirs(x)[0], other)
    if uses_cudnn(x):
        runs |= with_graphs({AUTO: cudnn_tf32(True)(on("auto", with_gradients(forward, mine)))}, device)
    runs |= with_graphs(with_tf32({"torch.nn": padded}, x), device)
    if ragged:
        runs |= with_tf32({"torch.nn, packed": with_gradients(packed, other)}, x)
    elif uses_cudnn(x) and dtype == torch.bfloat16 and find_spec("flashrnn"):
        runs[flash_rnn.NAME] = with_gradients(lambda: flash_rnn.forward(theirs, x), other)
    tokens, weights = int(host_lengths.sum()), sum(p.numel() for p in ours.parameters() if p.dim() == 2)
    shape = {
        "T": T,
        "B": B,
        "H": H,
        "rows": "ragged" if ragged else "padded",
        "dtype": str(dtype).removeprefix("torch."),
    }
    notes = {"handed_over": partial(_handed_over, forward)}
    moved = x.element_size() * (4 * tokens * H + 2 * weights)
    return Case(kind, shape, runs, 6 * tokens * weights, moved, 2 * T, notes=notes)


def cell_case(device: torch.device, kind: str, B: int, H: int) -> Case:
    ours, theirs = _pair(kind, H, device, torch.float32)
    x, h, c = (torch.randn(B, H, device=device, requires_grad=True) for _ in range(3))

    def stepped(cell: torch.nn.Module) -> Tensor:
        return cell(x, (h, c))[0] if kind == "LSTMCell" else cell(x, h)

    runs = {
        OURS: on("fused", with_gradients(lambda: stepped(ours), [x, h, *ours.parameters()])),
        "torch.nn": with_gradients(lambda: stepped(theirs), [x, h, *theirs.parameters()]),
    }
    weights = sum(p.numel() for p in ours.parameters() if p.dim() == 2)
    notes = {"handed_over": partial(_handed_over, lambda: stepped(ours))}
    return Case(kind, {"B": B, "H": H}, runs, 6 * B * weights, 8 * weights + 16 * B * H, 2, notes=notes)


def cases(device: torch.device) -> Iterator[Planned]:
    gpu = device.type == "cuda"
    for kind in ("LSTM", "GRU"):
        for H in (32, 64, 80, 128, *[200] * gpu, 256, 512, 1024):
            yield partial(layer_case, device, kind, 20, 64, H, twins=H == 80 and kind == "GRU")
        for H in (32, 64, 80, 128, *[200, 256] * gpu, 512, *[1024] * gpu):
            yield partial(layer_case, device, kind, 20, 64, H, ragged=True)
        for T, B, H in [
            (20, 1, 128),
            (20, 16, 128),
            (20, 256, 128),
            (5, 64, 128),
            (200, 64, 128),
            (20, 1, 512),
        ]:
            yield partial(layer_case, device, kind, T, B, H)
        for H in (512, 1024) if gpu else ():
            yield partial(layer_case, device, kind, 20, 64, H, dtype=torch.float16)
        for H in (128, 256, 512, 1024) if gpu else ():
            yield partial(layer_case, device, kind, 20, 64, H, dtype=torch.bfloat16)
            yield partial(layer_case, device, kind, 20, 64, H, ragged=True, dtype=torch.bfloat16)
        for B, H in [(1, 128), (4, 128), (64, 128), (1, 512), (4, 512), (64, 512)]:
            yield partial(cell_case, device, f"{kind}Cell", B, H)
    yield partial(layer_case, device, "RNN", 20, 64, 128)
