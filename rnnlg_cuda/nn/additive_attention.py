"""Additive attention with its projections (Bahdanau et al. 2015)."""

from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.nn.explaining import Explainable
from rnnlg_cuda.ops import additive_attention
from rnnlg_cuda.ops.lengths import Lengths, as_lengths, within


def without_padding(sources: Tensor, lengths: Tensor | None) -> Tensor:
    """Zeros past each row's length. NaN there would otherwise reach the projection's gradient."""
    if lengths is None:
        return sources
    if lengths.shape != sources.shape[:1]:
        raise ValueError(
            f"there must be a length for each of {len(sources)} rows, got {tuple(lengths.shape)}"
        )
    return torch.where(within(lengths, sources.shape[1])[:, :, None], sources, 0)


class AdditiveAttention(Explainable):
    """e_j = vᵀ tanh(W query + U source_j + b),  α = softmax(e),  context = Σ_j α_j source_j.

    Example:
        >>> attention = AdditiveAttention(query_size=64, source_size=128, attention_size=32)
        >>> sources = torch.randn(3, 9, 128)
        >>> keys = attention.keys(sources)  # once, however many steps follow
        >>> context, weights = attention(torch.randn(3, 64), sources, [9, 2, 5], keys=keys)
    """

    def __init__(
        self,
        query_size: int,
        source_size: int,
        attention_size: int,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.query = torch.nn.Linear(query_size, attention_size, bias=False, device=device, dtype=dtype)
        self.key = torch.nn.Linear(source_size, attention_size, device=device, dtype=dtype)
        self.v = torch.nn.Parameter(torch.empty(attention_size, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.uniform_(self.v, -(len(self.v) ** -0.5), len(self.v) ** -0.5)

    def keys(self, sources: Tensor, lengths: Lengths = None) -> Tensor:
        """U source + b, (B,S,A). Give `lengths` if the padding may hold NaN."""
        if sources.dim() != 3 or sources.shape[2] != self.key.in_features:
            raise ValueError(
                f"sources must have the shape (B,S,{self.key.in_features}), got {tuple(sources.shape)}"
            )
        return self.key(without_padding(sources, as_lengths(lengths, sources.shape[1], sources.device)))

    def forward(
        self, query: Tensor, sources: Tensor, lengths: Lengths = None, *, keys: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """query (B,·) or (B,Q,·), sources (B,S,E) → context (B,[Q,]E) and weights (B,[Q,]S)."""
        if query.dim() not in (2, 3) or query.shape[-1] != self.query.in_features:
            raise ValueError(
                f"query must have the shape (B,[Q,]{self.query.in_features}), got {tuple(query.shape)}"
            )
        keys = self.keys(sources, lengths) if keys is None else keys
        projected = self.query(query if query.dim() == 3 else query[:, None])
        context, weights = additive_attention(projected, keys, self.v, sources, lengths)
        return (context, weights) if query.dim() == 3 else (context[:, 0], weights[:, 0])
