"""A layer-norm LSTM through `Scan` at the widths that people train on a GPU, forward and backward.

Its fair peer is its own loop in a CUDA graph. cuDNN's plain LSTM does less work, and shows what is possible.
"""

from collections.abc import Iterator
from functools import partial

import torch

from bench.kernels.peers import uses_cudnn, with_graphs, with_tf32
from bench.kernels.scan import LOOP, Loop
from bench.measure import OURS, Case, Planned, Run, on, tensors_agree, with_gradients
from rnnlg_cuda import cells, nn

WORK, CUDNN = "wide scan", "torch.nn.LSTM"
# With a gain of 1 the untrained cell is chaotic, and after 256 steps no two ways of rounding would agree.
RECURRENT_GAIN = 0.1
# The loop adds up each weight's 256 gradients in bfloat16, which alone is an error of 0.02.
BFLOAT_TOLERANCE = 6e-2


def _plain_lstm(x: torch.Tensor, dtype: torch.dtype) -> Run:
    x = x.detach().to(dtype).requires_grad_()
    layer = torch.nn.LSTM(x.shape[2], x.shape[2], device=x.device, dtype=dtype)
    return with_gradients(lambda: layer(x)[0], [x, *layer.parameters()])


def case(device: torch.device, H: int, dtype: torch.dtype, T: int = 256, B: int = 64) -> Case:
    torch.manual_seed(0)
    cell = cells.LayerNormLSTM(H, H).to(device, dtype)
    torch.nn.init.constant_(cell.norm_h.weight, RECURRENT_GAIN)
    x = torch.randn(T, B, H, device=device, dtype=dtype, requires_grad=True)
    state = tuple(torch.rand(B, H, device=device, dtype=dtype) for _ in range(2))
    layer, loop, learnt = nn.Scan(cell), Loop(cell), [x, *cell.parameters()]
    runs = {
        OURS: on("fused", with_gradients(lambda: layer(x, state)[0], learnt)),
        LOOP: with_gradients(lambda: loop(x, state), learnt),
    }
    simpler = with_tf32({CUDNN: _plain_lstm(x, dtype)}, x)
    if dtype == torch.bfloat16 and uses_cudnn(x):  # some of cuDNN's fastest kernels are for float16 alone
        simpler[f"{CUDNN}, float16"] = _plain_lstm(x, torch.float16)
    simpler = with_graphs(simpler, device)
    shape = {"cell": "LayerNormLSTM", "T": T, "B": B, "H": H, "dtype": str(dtype).removeprefix("torch.")}
    return Case(
        WORK,
        shape,
        with_graphs(runs, device) | simpler,
        unlike=tuple(simpler),
        agree=partial(tensors_agree, half=BFLOAT_TOLERANCE),
        memory=False,
        rounds=5,
    )


def cases(device: torch.device) -> Iterator[Planned]:
    for dtype in (torch.float32, torch.bfloat16):
        for H in (256, 512, 1024):
            yield partial(case, device, H, dtype)
