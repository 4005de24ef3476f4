"""Launches beam_topk.cu: one kernel for a small vocabulary, and up to three for a wide one."""

import torch

from rnnlg_cuda.kernels.cuda.launch import Kernel
from rnnlg_cuda.kernels.cuda.program import Arguments, program
from rnnlg_cuda.kernels.signatures.beam_topk import Inputs, Outputs

WARPS = 8
PIECE = 2048  # tokens that a warp takes at a time
ONE_BLOCK_PIECES = 32  # up to here, a launch to merge would cost more than more blocks save


def forward(inputs: Inputs, outputs: Outputs) -> None:
    (B, K, V), k = inputs.logits.shape, outputs.scores.shape[1]
    if K * V >= 2**32:
        raise ValueError(f"a row may have fewer than 2³² candidates, got {K} parents of {V} tokens")
    pieces = -(-V // PIECE)
    blocks = 1 if K * pieces <= ONE_BLOCK_PIECES else -(-K * pieces // WARPS)
    arguments: Arguments = {
        "logits": inputs.logits,
        "scores": inputs.scores,
        "banned": inputs.banned,
        "masses": inputs.scores.new_empty((B, K, pieces, 2)) if pieces > 1 else None,
        "lists": inputs.scores.new_empty((B, blocks, k), dtype=torch.int64) if blocks > 1 else None,
        "best": outputs.scores,
        "parents": outputs.parents,
        "tokens": outputs.tokens,
    }
    arguments |= {"B": B, "K": K, "V": V, "k": k, "pieces": pieces, "blocks": blocks}
    built = program("beam_topk.cu", inputs.logits.dtype, WARPS=WARPS, PIECE=PIECE)
    if pieces > 1:
        Kernel(built, "beam_normalise", 32 * WARPS)(-(-B * K * pieces // WARPS), arguments)
    Kernel(built, "beam_select", 32 * WARPS)(B * blocks, arguments)
    if blocks > 1:
        Kernel(built, "beam_merge", 32 * WARPS)(B, arguments)
