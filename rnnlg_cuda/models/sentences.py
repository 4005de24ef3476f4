"""Sentences and their acts, prepared once and kept on a network's device."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.models.network import Batch, Losses, Network
from rnnlg_cuda.text import EOS, Meaning

BUCKET = 8  # a batch's length may be rounded up to a multiple of this, so that few shapes occur
SCORING_ROWS = 256


class Sentences:
    def __init__(
        self, network: Network, meanings: Sequence[Meaning], sentences: Sequence[Sequence[int]]
    ) -> None:
        device = network.words.device
        rows = {meaning: row for row, meaning in enumerate(dict.fromkeys(meanings))}
        self.acts = network.acts(list(rows))
        self.act_rows = torch.tensor([rows[meaning] for meaning in meanings], device=device)
        self.host_lengths = np.array([len(sentence) + 1 for sentence in sentences])
        self.lengths = torch.from_numpy(self.host_lengths).to(device)

        tokens = np.full((len(sentences), bucketed(self.host_lengths.max()) + 1), -1)
        framed = ((EOS, *(sentence[::-1] if network.REVERSED else sentence), EOS) for sentence in sentences)
        tokens[np.arange(tokens.shape[1]) <= self.host_lengths[:, None]] = list(chain.from_iterable(framed))
        self.tokens = torch.from_numpy(tokens.T.copy()).to(device)

    def __len__(self) -> int:
        return len(self.host_lengths)

    def batch(self, rows: Tensor, T: int) -> Batch:
        """`rows` is on the device, and T is at least their longest length."""
        tokens, act_rows = self.tokens[: T + 1].index_select(1, rows), self.act_rows.index_select(0, rows)
        acts = {name: tensor.index_select(0, act_rows) for name, tensor in self.acts.items()}
        return Batch(tokens[:-1].clamp(min=0), tokens[1:], self.lengths.index_select(0, rows), acts)

    @torch.no_grad()
    def nll(self, losses: Callable[[Batch], Losses]) -> np.ndarray:
        """Each sentence's negative log likelihood, in nats."""
        order = np.argsort(self.host_lengths, kind="stable")
        parts = np.split(order, range(SCORING_ROWS, len(order), SCORING_ROWS))
        rows = torch.from_numpy(order).to(self.tokens.device).split(SCORING_ROWS)
        found = [
            losses(self.batch(r, self.host_lengths[part[-1]])).nll
            for r, part in zip(rows, parts, strict=True)
        ]
        return torch.cat(found).double().cpu().numpy()[order.argsort()]


def bucketed(length: int) -> int:
    return int(-(-length // BUCKET) * BUCKET)
