"""`beam_search` over one generator as a single CPU kernel, with no Python between its steps."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import SlotComplete
from rnnlg_cuda.decoding.facts import FactComplete
from rnnlg_cuda.decoding.hypotheses import Hypothesis, ranked
from rnnlg_cuda.kernels.cpu.search import Attention, Options, Rules, Sclstm, search
from rnnlg_cuda.kernels.signatures.beam_topk import MAX_K
from rnnlg_cuda.ops.backends import has_cpu_kernels
from rnnlg_cuda.ops.frozen import Packed
from rnnlg_cuda.ops.watching import readable

__all__ = ["Attention", "Options", "Sclstm", "Whole", "applies", "whole_search"]

CPU = torch.device("cpu")


class Whole(NamedTuple):
    model: Sclstm | Attention
    # Each module's frozen matrices, under their names in `model`. They count only if all are frozen alike.
    packed: tuple[Packed | None, ...]


def applies(words: Tensor, options: Options) -> bool:
    return options.beam <= MAX_K and has_cpu_kernels(words)


def whole_search(
    whole: Whole, constraint: SlotComplete | FactComplete, options: Options, length_penalty: float
) -> list[list[Hypothesis]]:
    # The word table may also be the frozen output layer.
    tensors: list[Any] = [
        t if t is None else (readable(t).float() if t.is_floating_point() else t).contiguous()
        for t in whole.model
    ]
    model = type(whole.model)(*tensors)
    format, *others = {packed.format if packed else 0 for packed in whole.packed}
    matrices = {name: matrix for packed in whole.packed if packed for name, matrix in packed.matrices.items()}
    rules = constraint.start(CPU, options.max_length)
    if isinstance(constraint, FactComplete):
        rules = *rules[:4], *constraint.automaton.on(CPU)
    found = search(model, None if others else Packed(format, matrices), Rules(*rules), options)
    scores, lengths, tokens = (tensor.numpy() for tensor in found)
    used = np.nonzero(lengths >= 0)
    words = tokens[:, :, : max(0, lengths.max())][used]
    return ranked(len(scores), used[0], words, lengths[used], scores[used], length_penalty)
