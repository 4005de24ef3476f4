"""Fused operations, as PyTorch functions with gradients. `docs/kernels.md` lists their limits."""

from rnnlg_cuda.ops.additive_attention import additive_attention
from rnnlg_cuda.ops.backends import use_backend
from rnnlg_cuda.ops.beam_topk import beam_topk
from rnnlg_cuda.ops.gate_cost import gate_cost
from rnnlg_cuda.ops.output_loss import output_loss

__all__ = ["additive_attention", "beam_topk", "gate_cost", "output_loss", "use_backend"]
