"""The encoder-aligner-decoder of Mei et al. (2016), with pointers to the records' values.

A pointer's logit is log Σ α_j exp(y · name), over the fields that hold its value. So the aligner chooses the
record and the output layer chooses the field, whatever the value is. The inputs are

sources         (B,3F,S)  for each of S records: its F names, their values, and their pointers (see `codec`)
source_lengths  (B,1)
selected        (B)       γ, where there is a pre-selector
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding, logsigmoid

from rnnlg_cuda.core.layers import Dense, Stack
from rnnlg_cuda.core.network import Inputs, Losses, Tensors, dropped, embedding_table
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.core.tokens import Batch, TokenGenerator, Unrolled
from rnnlg_cuda.decoding.problem import Logits
from rnnlg_cuda.families.selective.aligner import AlignerCell
from rnnlg_cuda.families.selective.codec import Table
from rnnlg_cuda.families.selective.options import SelectiveArchitecture
from rnnlg_cuda.nn.scan import BuiltInScan
from rnnlg_cuda.ops.dropout_mask import dropout_mask
from rnnlg_cuda.ops.lengths import within
from rnnlg_cuda.text import Sizes

PADDING = -1e4  # log p of a record that is not there
TINY = 1e-20  # what a pointer to no value gets


class Selective(TextGenerator):
    """Its context is the records, their keys, log p, the fields' names and pointers (B,F,S), and what the
    decoder reads after each pointer (B,F,S,H)."""

    ARCHITECTURE = SelectiveArchitecture

    def __init__(self, sizes: Sizes, architecture: SelectiveArchitecture) -> None:
        super().__init__(sizes, architecture)
        H, self.selected = self.hidden, architecture.selected
        self.names, self.values = embedding_table(sizes.slots, H), embedding_table(sizes.features, H)
        self.encoder = Stack("lstm", H, H, bidirectional=True)
        self.selector = torch.nn.ModuleList([Dense(H, H), Dense(H, 1)] * (architecture.selector != "none"))
        self.keys, self.decoder = Dense(H, H), BuiltInScan(AlignerCell(H), AlignerCell.AXES, emit=(0, 2, 3))
        self.readout, self.to_names = Dense(3 * H, H), Dense(H, sizes.slots)

    def inputs(self, conditions: Sequence[Table]) -> Inputs:
        S, F = max(map(len, conditions)), max(len(record) for table in conditions for record in table)
        cells = np.zeros((len(conditions), S, F, 3), np.int32)
        for row, table in zip(cells, conditions, strict=True):
            for own, record in zip(row, table, strict=False):
                own[: len(record)] = record
        lengths = torch.tensor([[len(table)] for table in conditions], device=self.device)
        sources = torch.from_numpy(cells).permute(0, 3, 2, 1).flatten(1, 2).contiguous().to(self.device)
        selected = (
            {"selected": lengths[:, 0].to(self.words).clamp(max=self.selected)} if self.selector else {}
        )
        return {"sources": sources, "source_lengths": lengths} | selected

    def masks(self, batch: Batch) -> Inputs:
        """Whole values are dropped too, so that the network learns to do without one that it never saw."""
        B, F3, S = batch.inputs["sources"].shape
        values = dropout_mask(self.progress, (B, F3 // 3, S, 1), self.dropout)
        return TokenGenerator.masks(self, batch) | {"mask_values": values}

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        names, values, pointers = inputs["sources"].long().chunk(3, dim=1)
        seen = dropped(embedding(values, self.values) * (values > 0)[..., None], inputs, "mask_values")
        fields = embedding(names, self.names) * (names > 0)[..., None] + seen  # (B,F,S,H)
        lengths, plain = inputs["source_lengths"][:, 0], fields.sum(dim=1)
        read, state = self.encoder(plain.transpose(0, 1), lengths)
        records = plain + read.transpose(0, 1)

        prior = torch.zeros_like(records[:, :, 0])
        if self.selector:
            prior = logsigmoid(self.selector[1](self.selector[0](records).tanh())[:, :, 0].to(prior))
        prior = prior.masked_fill(~within(lengths, prior.shape[1]), PADDING)

        places, fields = pointers.flatten(1)[:, :, None], (fields + records[:, None]).flatten(1, 2)
        holders = _by_pointer(torch.ones_like(fields[:, :, :1]), places, dim=1).clamp(min=1)
        copies = _by_pointer(fields, places, dim=1) / holders
        context = records, self.keys(records), prior, names, pointers, copies.unflatten(1, names.shape[1:])
        return tuple(part[:, 0] for part in state), context

    def context_axes(self) -> Sequence[str]:
        return ("BS",) * 3 + ("BRS",) * 3

    def embedded(self, words: Tensor, copies: Tensor) -> Tensor:
        """A pointer is read as the mean of the fields that hold its value, each with its record."""
        V, ids = len(self.words), words[:, :, None]
        copied = (
            copies.flatten(1, 2).transpose(0, 1).gather(0, (ids - V).clamp(min=0).expand(-1, -1, self.hidden))
        )
        return torch.where(ids < V, embedding(words.clamp(max=V - 1), self.words), copied)

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        blanks = torch.zeros_like(state[0]), torch.zeros_like(context[2])
        (h, z, alpha), last = self.decoder(x, (*state, *blanks), *context[:3], lengths=lengths)
        return Unrolled(self.readout(torch.cat([h, x, z], dim=2)).tanh(), last[:2], alpha)

    def read(self, batch: Batch, start: tuple[Tensors, Tensors] | None = None) -> Unrolled:
        state, context = start or self.start(batch.inputs)
        x = dropped(self.embedded(batch.words, context[-1]), batch.inputs, "mask_x")
        return self.run(x, batch.words, batch.lengths, state, context)

    def all_logits(self, y: Tensor, alpha: Tensor | None, context: Tensors) -> Tensors:
        """The words' (T,B,V), and the pointers' (T,B,F·S)."""
        assert alpha is not None
        names, pointers = context[3:5]
        chosen = (
            self.to_names(y).to(self.words.dtype).gather(2, names.flatten(1).expand(len(y), -1, -1)).exp()
        )
        chances = (chosen.unflatten(2, names.shape[1:]) * alpha[:, :, None]).flatten(2)
        return self.logits(y), (_by_pointer(chances, pointers.flatten(1), dim=2) + TINY).log()

    def losses(self, batch: Batch) -> Losses:
        _, context = start = self.start(batch.inputs)
        y, _, alpha = self.read(batch, start)
        logits = torch.cat(self.all_logits(dropped(y, batch.inputs, "mask_y"), alpha, context), dim=2)
        nll = cross_entropy(logits.flatten(0, 1), batch.targets.flatten(), reduction="none", ignore_index=-1)
        extra = None
        if self.selector:  # equation 12
            p = context[2].exp()
            extra = (p.sum(dim=1) - batch.inputs["selected"]) ** 2 + 1 - p.max(dim=1).values
        return Losses(nll.view(len(y), -1).sum(dim=0), extra)

    def step(self, words: Tensor, state: Tensors, *context: Tensor) -> tuple[Logits, Tensors]:
        y, state, alpha = self.run(self.embedded(words[None], context[-1]), words, None, state, context)
        return tuple([part[0] for part in self.all_logits(y, alpha, context)]), state


def _by_pointer(parts: Tensor, pointers: Tensor, dim: int) -> Tensor:
    """Adds up the fields along `dim` that have the same pointer. Those that have none add nothing."""
    places = (pointers - 1).clamp(min=0).expand_as(parts)
    return torch.zeros_like(parts).scatter_add(dim, places, parts * (pointers > 0))
