"""Launches sclstm_search.cpp."""

from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu.library import call


class Inputs(NamedTuple):
    """Contiguous, and float32 but for the last two."""

    words: Tensor  # (V,H)
    weight_ih: Tensor
    weight_hh: Tensor
    weight_ir: Tensor
    weight_hr: Tensor
    weight_dc: Tensor
    bias: Tensor | None
    bias_r: Tensor | None
    weight_dg: Tensor | None
    weight_dr: Tensor | None
    weight_out: Tensor  # (V,H)
    bias_out: Tensor  # (V)
    d0: Tensor  # (B,D)
    act_bias: Tensor  # (B,H)
    table: Tensor  # (B,V) uint8, and
    debts: Tensor  # (B) int64: the state of `SlotComplete`


class Options(NamedTuple):
    beam: int
    candidates: int
    max_length: int
    boundary: int  # the token that both opens and closes a sentence


def search(inputs: Inputs, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    """Scores and lengths (B,·), with the length -1 where a place is unused, and tokens (B,·,max_length)."""
    (V, H), (B, D) = inputs.words.shape, inputs.d0.shape
    scores = inputs.d0.new_empty(B, options.candidates + options.beam)
    lengths = torch.empty_like(scores, dtype=torch.int32)
    tokens = lengths.new_empty(*lengths.shape, options.max_length)
    call("sclstm_search", (B, H, D, V, *options), *inputs, scores, lengths, tokens)
    return scores, lengths, tokens
