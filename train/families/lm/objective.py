"""Truncated backpropagation: text as one stream, cut into lanes that each carry their state along."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.core.network import Losses
from rnnlg_cuda.core.tokens import Batch
from rnnlg_cuda.families.lm.recurrent import LanguageModel
from rnnlg_cuda.text import EOS
from train.engine.objectives import LossFunction, Plan

VALIDATION_LANES = 16
SCORED_TOKENS = 2048  # in each batch, when nothing is learnt


class Lanes:
    """A row is the position in the stream at which a window starts."""

    def __init__(self, network: LanguageModel, sentences: Sequence[Sequence[int]], lanes: int) -> None:
        flat = np.fromiter(chain([EOS], *((*sentence, EOS) for sentence in sentences)), np.int64)
        self.tokens, self.count = torch.from_numpy(flat).to(network.words.device), len(flat) - 1
        self.length = math.ceil(self.count / lanes)
        self.starts = np.arange(0, self.count, self.length)
        self.blank, first = network.blank, network.blank(len(self.starts))
        self.state, self.learnt = [tensor.detach() for tensor in first], any(t.requires_grad for t in first)

    def restart(self, T: int) -> Plan:
        for tensor, blank in zip(self.state, self.blank(len(self.starts)), strict=True):
            tensor.copy_(blank.detach())
        return [(self.starts + t, (min(T, self.length - t),)) for t in range(0, self.length, T)]

    def advance(self, losses: LossFunction, rows: Tensor, T: int, window: int) -> Losses:
        lanes, steps = rows // self.length, torch.arange(T + 1, device=rows.device)[:, None]
        lengths = (((lanes + 1) * self.length).clamp(max=self.count) - rows).clamp(0, min(T, window))
        tokens = self.tokens[(rows + steps).clamp(max=self.count)]
        state = [tensor.index_select(0, lanes) for tensor in self.state]
        if self.learnt:  # a cell's own initial state, which gets its gradient where a lane begins
            begins = (rows % self.length == 0)[:, None]
            state = [
                torch.where(begins, new, old) for new, old in zip(self.blank(len(rows)), state, strict=True)
            ]
        inputs = {f"state{i}": tensor for i, tensor in enumerate(state)}
        found = losses(Batch(tokens[:-1], tokens[1:].masked_fill(steps[1:] > lengths, -1), lengths, inputs))
        for kept, new in zip(self.state, found.state, strict=True):
            kept.index_copy_(0, lanes, new.detach().to(kept.dtype))
        return found

    @torch.no_grad()
    def nats_a_token(self, losses: LossFunction) -> float:
        total, window = self.tokens.new_zeros((), dtype=torch.float64), SCORED_TOKENS // len(self.starts)
        for rows, (T,) in self.restart(window):
            total += self.advance(losses, torch.from_numpy(rows).to(total.device), T, window).nll.sum()
        return total.item() / self.count


class Stream:
    repeatable, together, figure = True, 1, "nats a token"

    def __init__(
        self,
        network: LanguageModel,
        losses: LossFunction,
        train: Sequence[Sequence[int]],
        valid: Sequence[Sequence[int]],
        lanes: int,
    ) -> None:
        self.losses, self.window = losses, network.window
        self.train, self.valid = Lanes(network, train, lanes), Lanes(network, valid, VALIDATION_LANES)
        self._text = self.train.tokens[1:].clone()
        self.steps = math.ceil(self.train.length / self.window)
        self.row_size: float | None = self.train.count / (self.steps * len(self.train.starts))

    def plan(self, rng: np.random.Generator) -> Plan:
        """The text is rotated, so that windows are cut in other places each epoch."""
        self.train.tokens[1:] = self._text.roll(int(rng.integers(self.train.count)))
        self.train.tokens[0] = self.train.tokens[-1]
        return self.train.restart(self.window)

    def real_tokens(self, rows: np.ndarray) -> int | None:
        return None  # only the last window has padding

    def loss(self, rows: Tensor, *shape: int, real_tokens: int | None = None) -> Tensor:
        return self.train.advance(self.losses, rows, shape[0], self.window).nll.mean()

    def validate(self) -> float:
        return self.valid.nats_a_token(self.losses)
