"""The attention decoder, as a cell that `Scan` compiles."""

import copy
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from rnnlg_cuda.kernels.signatures.attention_decoder import Inputs, Options, Outputs
from rnnlg_cuda.nn.scan import BuiltInScan
from rnnlg_cuda.ops.additive_attention import clear_padding
from rnnlg_cuda.ops.attention_decoder import attention_decoder
from rnnlg_cuda.ops.frozen import Frozen
from rnnlg_cuda.ops.lengths import within
from rnnlg_cuda.ops.unroll import Tensors, cell_state, cell_step
from rnnlg_cuda.scan.frontend.step import Step
from rnnlg_cuda.scan.kernel import Kernel
from rnnlg_cuda.scan.sizes import BATCH, SOURCES

LOWEST = torch.finfo(torch.float32).min  # a score for padding. With -inf, a row of no sources would be NaN


class _Step(torch.nn.Module):
    """It holds no weights, so that one serves every decoder and thread.

    Unlike the twin it computes nothing from its context or weights alone, which `Scan` would do in Python.
    """

    def __init__(self, cell: str) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, x: Tensor, state: Tensors, *context: Any) -> tuple[Tensors, Tensors]:
        keys, values, real, floor, context_bias = context[:5]
        v, weight_ih, weight_hh, weight_zh, weight_hq, weight_iq, bias_ih, bias_hh = context[5:]
        query = linear(state[0], weight_hq)
        if weight_iq is not None:
            query = query + linear(x, weight_iq)
        scores = ((query.unsqueeze(1) + keys).tanh() * v).sum(dim=2)
        weights = scores.softmax(dim=1) if real is None else (scores + floor).softmax(dim=1) * real
        z = (weights.unsqueeze(2) * values).sum(dim=1)
        if context_bias is not None:
            z = (z + context_bias).tanh()
        from_x = linear(x, weight_ih, bias_ih) + linear(z, weight_zh)
        state = cell_step(self.cell, from_x, linear(state[0], weight_hh, bias_hh), state)
        return (state[0], z, weights), state


def _kernel(step: Step, device_type: str) -> Kernel:
    """On a CPU it skips each row's padded sources, if there is a mask."""
    kernel, real = Kernel(step, device_type), step.xs + step.states + 2
    if step.shapes[real] == (BATCH, SOURCES[0]):
        kernel.plan.source_mask = next(
            x for x, source in kernel.graph.sources.items() if source.value == real
        )
    return kernel


def _scan(cell: str, states: int) -> BuiltInScan:
    x_and_state, context, weights = ["B"] * (1 + states), ["BS"] * 4 + ["B"], [""] * 8
    scan = BuiltInScan(_Step(cell), x_and_state + context + weights).eval()
    scan._compiler.KERNEL = _kernel
    return scan


_SCANS = {"lstm": _scan("lstm", states=2), "gru": _scan("gru", states=1)}


def compiled(p: Inputs, options: Options, frozen: Frozen | None = None) -> Outputs:
    scan = _SCANS[options.cell]
    if frozen is not None and not torch.compiler.is_compiling():
        scan = copy.copy(scan)
        vars(scan)["_frozen"] = frozen
    keys, values, real, floor = p.keys, p.values, None, None
    if p.source_lengths is not None:
        if torch.compiler.is_compiling() or not _are_moderate(keys, values):
            keys, values, _ = clear_padding(keys, values, p.source_lengths)
        real = within(p.source_lengths, keys.shape[1]).float()
        floor = (real - 1) * -LOWEST
    weights = p.v, p.weight_ih, p.weight_hh, p.weight_zh, p.weight_hq, p.weight_iq, p.bias_ih, p.bias_hh
    context = keys, values, real, floor, p.context_bias, *weights
    state = cell_state(options.cell, p.x, p.weight_hh, p.h0, p.c0)
    (y, contexts, alphas), last = scan.forward(p.x, state, *context, lengths=p.lengths)
    return Outputs(y, last[0], last[1] if options.cell == "lstm" else None, contexts, alphas)


def _are_moderate(*tensors: Tensor) -> bool:
    """The kernel skips padding. Second derivatives and the Python loop give it a weight of 0 instead, so
    NaN, infinity or an overflow there needs clearing, which takes far longer than this does."""
    flat = [tensor.detach().view(-1) for tensor in tensors]
    return all(numbers.is_cpu and math.isfinite(numbers.dot(numbers)) for numbers in flat)


def forget_frozen_weights() -> None:
    for scan in _SCANS.values():
        scan._freeze(None)


attention_decoder.twin.compiled = compiled  # `ops` lies below the compiler, and cannot import it
