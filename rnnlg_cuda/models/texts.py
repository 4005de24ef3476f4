"""What the models that read text share. Their output layer is their own embedding table, and they are given

sources         (B,C,S)  C runs of tokens for each row, then zeros
source_lengths  (B,C)
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda.models.network import Batch, Given, dropped
from rnnlg_cuda.models.writer import Writer
from rnnlg_cuda.options import Layout
from rnnlg_cuda.text import Ids, Sizes


def padded(runs: Sequence[Sequence[int]], least: int = 1) -> tuple[Tensor, Tensor]:
    """The runs as rows, at least `least` wide, and their lengths."""
    lengths = np.array([len(run) for run in runs])
    tokens = np.zeros((len(runs), max(least, lengths.max())), np.int32)
    tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = np.fromiter(chain.from_iterable(runs), np.int32)
    return torch.from_numpy(tokens), torch.from_numpy(lengths)


class TextWriter(Writer):
    SPREAD = 0.1

    def __init__(self, sizes: Sizes, layout: Layout, layers: int = 1) -> None:
        super().__init__(sizes, layout)
        self.depth = layers
        self.output_bias = torch.nn.Parameter(torch.zeros(sizes.vocabulary))

    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.words, self.output_bias

    def as_sources(self, rows: Sequence[Sequence[Ids]]) -> Given:
        C = max(1, *map(len, rows))
        tokens, lengths = padded([run for row in rows for run in (*row, *[()] * (C - len(row)))])
        given = {"sources": tokens.view(len(rows), C, -1), "source_lengths": lengths.view(len(rows), C)}
        return {name: tensor.to(self.words.device) for name, tensor in given.items()}

    def masks(self, batch: Batch) -> Given:
        masks = super().masks(batch)
        if "sources" in batch.given:
            B, C, S = batch.given["sources"].shape
            masks["mask_sources"] = self.mask(S, B * C)
        if self.depth > 1:
            masks["mask_layers"] = self.mask(len(batch.lengths), self.depth - 1)
        return masks

    def layer_masks(self, given: Given, B: int) -> Tensor:
        if "mask_layers" in given:
            return given["mask_layers"]
        return self.words.new_ones(B, self.depth - 1, self.hidden)

    def embedded_sources(self, given: Given, table: Tensor) -> tuple[Tensor, Tensor]:
        """(S,B·C,H), and the lengths (B·C)."""
        x = embedding(given["sources"].flatten(0, 1).T, table)
        return dropped(x, given, "mask_sources"), given["source_lengths"].flatten()

    def encoding(self, given: Given) -> Tensor:
        """(B,H): one vector for all that a row is given, to be plotted."""
        raise NotImplementedError
