"""What the training loop, the run format and reranking ask of a model."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.models.acts import Acts, Sizes, act_tensors
from rnnlg_cuda.ops.dropout_mask import dropout_mask
from rnnlg_cuda.options import Architecture
from rnnlg_cuda.text import Meaning

EMBEDDING_SPREAD = 0.3


class Batch(NamedTuple):
    words: Tensor  # (T,B): the boundary token, then the sentence
    targets: Tensor  # (T,B): the sentence, then the boundary token, then -1
    lengths: Tensor  # (B)
    acts: Acts


class Losses(NamedTuple):
    nll: Tensor  # (B), in nats
    extra: Tensor | None = None  # (B), what training adds to it


def embedding_table(rows: int, size: int) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.randn(rows, size) * EMBEDDING_SPREAD)


class Network(torch.nn.Module):
    """Every table grows only at its end when the vocabulary or ontology does, which `adopt` relies on."""

    FIELDS: ClassVar[tuple[str, ...]]  # the tensors of `acts` that it reads
    REVERSED: ClassVar[bool] = False  # whether it reads sentences from the end

    def __init__(self, sizes: Sizes, architecture: Architecture) -> None:
        super().__init__()
        self.sizes, self.hidden, self.dropout = sizes, architecture.hidden, architecture.dropout
        self.words = embedding_table(sizes.vocabulary, self.hidden)

    def acts(self, meanings: Sequence[Meaning]) -> Acts:
        return act_tensors(meanings, self.FIELDS, self.sizes.features, self.words)

    def dropout_masks(self, batch: Batch) -> Tensor | None:
        """(2,T,B,H): one mask for the embeddings and one for the outputs."""
        if not self.training or not self.dropout:
            return None
        return dropout_mask(self.words, (2, *batch.words.shape, self.hidden), self.dropout)

    def forward(self, batch: Batch) -> Losses:
        return self.losses(batch, self.dropout_masks(batch))

    def losses(self, batch: Batch, masks: Tensor | None) -> Losses:
        raise NotImplementedError

    @torch.no_grad()
    def adopt(self, smaller: "Network") -> None:
        """Takes over the weights of a network with fewer words or features. New ones keep their own."""
        for ours, theirs in zip(self.parameters(), smaller.parameters(), strict=True):
            ours[tuple(map(slice, theirs.shape))] = theirs
