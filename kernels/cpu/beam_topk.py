"""Launches beam_topk.cpp."""

from rnnlg_cuda.kernels.cpu.library import call
from rnnlg_cuda.kernels.signatures.beam_topk import Inputs, Options, Outputs, empty_outputs


def forward(inputs: Inputs, options: Options, workspace: None) -> Outputs:
    outputs = empty_outputs(inputs, options)
    call("beam_topk", (*inputs.logits.shape, options.k), *inputs, *outputs)
    return outputs
