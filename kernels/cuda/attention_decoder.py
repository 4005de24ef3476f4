"""Launches attention_decoder.cu."""

from functools import cache

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import unroll
from rnnlg_cuda.kernels.cuda.program import Arguments
from rnnlg_cuda.kernels.gpu.layer import Layer, LayerGradients, Tape
from rnnlg_cuda.kernels.gpu.sides import Attention, AttentionGradients
from rnnlg_cuda.kernels.signatures.attention_decoder import Inputs, Outputs
from rnnlg_cuda.kernels.signatures.recurrence import GATES

HELD_WEIGHTS = 44  # float4s: attention needs registers too
MAX_SOURCES = 32  # a warp holds the softmax


@cache
def _plan(cell: str, dtype: torch.dtype, H: int, A: int, E: int, S: int) -> unroll.Plan:
    width = unroll.width_for(H, A, E)
    plan = unroll.plan("attention_decoder.cu", cell, dtype, width, HELD_WEIGHTS, H=H, A=A, E=E)
    weights = unroll.overflow_bytes(GATES[cell], width) + unroll.overflow_bytes(1, width)
    sources = 2 * 4 * S * (A + E)  # keys and values, and their gradients
    return plan._replace(
        dynamic_shared=plan.dynamic_shared + weights + sources, static_shared=plan.static_shared + 32 * width
    )


def plan(cell: str, inputs: Inputs) -> unroll.Plan:
    (A, H), (_, S, E) = inputs.weight_hq.shape, inputs.values.shape
    return _plan(cell, inputs.x.dtype, H, A, E, S)


def _common(attention: Attention) -> Arguments:
    p, tape = attention
    return {
        "keys": p.keys,
        "values": p.values,
        "v": p.v,
        "weight_zh": p.weight_zh,
        "weight_hq": p.weight_hq,
        "source_lengths": p.source_lengths,
        "kept_queries": tape and tape.queries,
        "kept_weights": tape and tape.weights,
        "kept_contexts": tape and tape.contexts,
        "S": p.keys.shape[1],
    }


def forward(
    layer: Layer,
    attention: Attention,
    projected: tuple[Tensor, Tensor | None],
    outputs: Outputs,
    tape: Tape | None,
) -> None:
    from_x, query_from_x = projected
    arguments = unroll.forward_arguments(layer, from_x, outputs, tape) | _common(attention)
    arguments |= {"query_from_x": query_from_x, "context_bias": attention.inputs.context_bias}
    arguments |= {"contexts": outputs.contexts, "weights": outputs.weights}
    plan(layer.cell, attention.inputs).kernel("attention_decoder_forward")(layer.x.shape[1], arguments)


def backward(
    layer: Layer,
    attention: Attention,
    tape: Tape,
    grads: Outputs,
    found: tuple[LayerGradients, AttentionGradients],
) -> Tensor:
    """Returns the gradient of v as rows to be summed."""
    of_layer, own = found
    B, v = layer.x.shape[1], attention.inputs.v
    dv = v.new_empty((B, len(v)))
    arguments = unroll.backward_arguments(layer, tape, grads, of_layer) | _common(attention)
    arguments |= {"dcontexts": grads.contexts, "dweights": grads.weights, "dqueries": own.queries}
    arguments |= {"dkeys": own.keys, "dvalues": own.values, "dv": dv, "dcontext_bias": own.context_bias}
    plan(layer.cell, attention.inputs).kernel("attention_decoder_backward")(B, arguments)
    return dv
