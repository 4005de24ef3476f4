"""An attentive LSTM or GRU over whole sequences. `nn.AttentionDecoder` is its public face."""

from __future__ import annotations  # torch.compile cannot evaluate those of a nested function

import torch
from torch import Tensor
from torch.nn.functional import linear

from rnnlg_cuda.kernels.signatures import attention_decoder as signature
from rnnlg_cuda.kernels.signatures.attention_decoder import Inputs, Options, Outputs
from rnnlg_cuda.ops.additive_attention import attend, clear_padding
from rnnlg_cuda.ops.fused import FusedOp
from rnnlg_cuda.ops.lengths import check_lengths
from rnnlg_cuda.ops.unroll import Tensors, cell_state, cell_step, unroll

__all__ = ["Inputs", "Options", "attention_decoder"]


def eager(p: Inputs, options: Options) -> Outputs:
    keys, values, real = clear_padding(p.keys, p.values, p.source_lengths)
    sizes = [p.weight_ih.shape[0], p.weight_hq.shape[0]]

    def project(x: Tensor) -> Tensor:
        gates = linear(x, p.weight_ih, p.bias_ih)
        return gates if p.weight_iq is None else torch.cat([gates, linear(x, p.weight_iq)], dim=2)

    def step(from_x: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        if p.weight_iq is None:
            query = linear(state[0], p.weight_hq)
        else:
            from_x, query = from_x.split(sizes, dim=1)
            query = torch.addmm(query, state[0], p.weight_hq.t())
        context, weights = attend(query[:, None], keys, p.v, values, real)
        z = context.squeeze(1) if p.context_bias is None else (context.squeeze(1) + p.context_bias).tanh()
        from_x = torch.addmm(from_x, z, p.weight_zh.t())
        state = cell_step(options.cell, from_x, linear(state[0], p.weight_hh, p.bias_hh), state)
        return state, (state[0], z, weights.squeeze(1))

    state = cell_state(options.cell, p.x, p.weight_hh, p.h0, p.c0)
    (y, contexts, weights), state = unroll(step, project, p.x, state, p.lengths)
    return Outputs(y, state[0], state[1] if options.cell == "lstm" else None, contexts, weights)


def check_values(p: Inputs) -> None:
    check_lengths(p.lengths, p.x.shape[0])
    check_lengths(p.source_lengths, p.keys.shape[1], "source_lengths")


attention_decoder = FusedOp(
    signature, eager, check_values, results=("y", "h", "contexts"), states=("c", "weights")
)
