"""The SC-LSTM over whole sequences. `nn.SCLSTM` is its public face."""

from __future__ import annotations  # torch.compile cannot evaluate those of a nested function

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from rnnlg_cuda.kernels.signatures import sclstm as signature
from rnnlg_cuda.kernels.signatures.sclstm import Inputs, Options, Outputs
from rnnlg_cuda.ops.frozen import Frozen
from rnnlg_cuda.ops.fused import FusedOp
from rnnlg_cuda.ops.lengths import check_lengths
from rnnlg_cuda.ops.unroll import Tensors, initial, lstm_gates, unroll

__all__ = ["Inputs", "sclstm"]


def eager(p: Inputs, options: Options) -> Outputs:
    """The reading gate shares the other gates' matrix products, as D more rows."""
    H, D = p.weight_dc.shape
    from_x = torch.cat([p.weight_ih, p.weight_ir])
    from_h = torch.cat([p.weight_hh, p.weight_hr]).T
    from_d = None if p.weight_dg is None or p.weight_dr is None else torch.cat([p.weight_dg, p.weight_dr]).T
    bias = p.x.new_zeros(4 * H + D) if p.bias is None else pad(p.bias, (0, D))
    if p.bias_r is not None:
        bias = bias + pad(p.bias_r, (4 * H, 0))
    to_cell = p.weight_dc.T

    def step(projected: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        h, c, d = state
        summed = torch.addmm(projected, h if p.mask is None else h * p.mask, from_h)
        if from_d is not None:
            summed = torch.addmm(summed, d, from_d)
        gates, reading = summed.split([4 * H, D], dim=1)
        d = reading.sigmoid() * d
        o, c = lstm_gates(gates, c)
        c = c + (d @ to_cell if p.act_bias is None else torch.addmm(p.act_bias, d, to_cell)).tanh()
        h = o * c.tanh()
        return (h, c, d), (h, d) if options.return_acts else (h,)

    state = initial(p.h0, p.x, p.weight_hh), initial(p.c0, p.x, p.weight_hh), p.d0
    emitted, (h, c, d) = unroll(step, lambda x: linear(x, from_x, bias), p.x, state, p.lengths)
    return Outputs(emitted[0], h, c, d, emitted[1] if options.return_acts else None)


def check_values(p: Inputs) -> None:
    check_lengths(p.lengths, p.x.shape[0])


op = FusedOp(signature, eager, check_values, results=("y", "h"), states=("c", "d", "acts"))


def sclstm(inputs: Inputs, return_acts: bool = False, frozen: Frozen | None = None) -> Outputs:
    return op(inputs, Options(inputs.d0.requires_grad and torch.is_grad_enabled(), return_acts), frozen)
