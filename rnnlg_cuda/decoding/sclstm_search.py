"""`beam_search` over one SC-LSTM generator as a single CPU kernel, with no Python between its steps."""

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import SlotComplete
from rnnlg_cuda.decoding.hypotheses import Hypothesis, ranked
from rnnlg_cuda.kernels.cpu.sclstm_search import Inputs, Options, search
from rnnlg_cuda.kernels.signatures.beam_topk import MAX_K
from rnnlg_cuda.ops.backends import has_cpu_kernels

__all__ = ["Options", "applies", "sclstm_search"]

CPU = torch.device("cpu")


def applies(words: Tensor, options: Options) -> bool:
    return options.beam <= MAX_K and has_cpu_kernels(words)


def sclstm_search(
    model: tuple[Tensor | None, ...], constraint: SlotComplete, options: Options, length_penalty: float
) -> list[list[Hypothesis]]:
    """`model` holds the kernel's inputs up to `act_bias`."""
    tensors = [t if t is None else t.contiguous() for t in model]
    inputs = Inputs._make([*tensors, *constraint.start(CPU, options.max_length)])
    scores, lengths, tokens = (tensor.numpy() for tensor in search(inputs, options))
    found = np.nonzero(lengths >= 0)
    words = tokens[:, :, : max(0, lengths.max())][found]
    return ranked(len(scores), found[0], words, lengths[found], scores[found], length_penalty)
