"""How a search picks its continuations, in plain PyTorch.

A selection keeps a *tally*: tensors with one row for each job, which is an input's beam or one draw.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda import ops
from rnnlg_cuda.decoding.constraints import Tensors
from rnnlg_cuda.decoding.hypotheses import Sentence


class Picks(NamedTuple):
    """Each has one row for each job, and a column for each of its hypotheses."""

    scores: Tensor
    tokens: Tensor
    parents: Tensor | None = None  # None where each continues itself


class Beam(NamedTuple):
    """Its tally is the live hypotheses' scores, with -inf for an empty place, and how many have finished."""

    width: int
    candidates: int
    normalise: bool

    @property
    def draws(self) -> int:
        return 1

    def start(self, first: Tensor) -> Tensors:
        return first.new_zeros(len(first), 1, dtype=torch.float32), torch.zeros_like(first)

    def pick(
        self, logits: Tensor, banned: Tensor | None, tally: Tensors, end: int | None, chance: Any
    ) -> tuple[Picks, Tensors]:
        (scores, ended), shape = tally, (*tally[0].shape, -1)
        logits = logits.unflatten(0, shape[:2])
        scores = scores if logits.element_size() <= 4 else scores.to(logits.dtype)
        if not self.normalise:  # undoes the softmax that beam_topk applies
            scores = scores + logits.logsumexp(dim=2)
        bans = None if banned is None else banned.view(shape)
        scores, parents, tokens = ops.beam_topk(logits, scores, self.width, bans)
        finishing = (tokens == end) & (scores > -math.inf)
        ended = ended + finishing.sum(dim=1)
        live = scores.masked_fill(finishing | (ended >= self.candidates)[:, None], -math.inf)
        return Picks(scores, tokens, parents), (live, ended)

    def finished(self, tally: Tensors) -> Tensor:
        return ~(tally[0].amax(dim=1) > -math.inf)

    def sentences(self, record: list[np.ndarray], end: int | None) -> list[Sentence]:
        """From the picks of all steps, (T,jobs,width)."""
        scores, tokens, parents = record
        steps, jobs, places = np.nonzero(((tokens == end) & (scores > -np.inf)) | np.isnan(scores))
        totals = scores[steps, jobs, places].tolist()
        # `steps` ascends, so the sentences that reach back to step t are those from some index on.
        words = np.empty((len(steps), len(scores)), np.int64)
        for t in reversed(range(len(scores))):
            first = np.searchsorted(steps, t)
            words[first:, t] = tokens[t, jobs[first:], places[first:]]
            places[first:] = parents[t, jobs[first:], places[first:]]
        found = zip(jobs.tolist(), words, steps.tolist(), totals, strict=True)
        return [Sentence(job, tuple(row[:length].tolist()), True, total) for job, row, length, total in found]


class Draws(NamedTuple):
    """Its tally says which draws have ended, and a pick's score is that of the one token.

    A token is drawn by where a uniform number falls in the running sum of the shares. With top-k that sum
    goes from the likeliest down, and otherwise by token.
    """

    draws: int
    temperature: float
    top_k: int
    top_p: float

    @property
    def width(self) -> int:
        return 1

    def start(self, first: Tensor) -> Tensors:
        return (first.new_zeros(len(first), 1, dtype=torch.bool),)

    def pick(
        self, logits: Tensor, banned: Tensor | None, tally: Tensors, end: int | None, chance: Any
    ) -> tuple[Picks, Tensors]:
        """`chance` (jobs,1) is in (0, 1]."""
        allowed = logits.log_softmax(1, torch.float32)
        if banned is not None:
            allowed = allowed.masked_fill(banned, -math.inf)
        tempered, words = (
            allowed.topk(self.top_k, 1) if 0 < self.top_k < allowed.shape[1] else (allowed, None)
        )
        if self.temperature != 1:
            tempered = (tempered - tempered.amax(1, keepdim=True)) / _within_float32(self.temperature)
        shares = tempered.softmax(1)
        if self.top_p < 1:
            shares = _nucleus(shares, self.top_p)
        cumulative = shares.cumsum(1)
        if not cumulative.is_cpu:  # a GPU's running sum may wobble
            cumulative = cumulative.masked_fill(shares == 0, 0).cummax(1).values
        total = cumulative[:, -1:]
        # Among NaN the search runs past the last place.
        tokens = torch.searchsorted(cumulative, chance * total).clamp_(max=cumulative.shape[1] - 1)
        if words is not None:
            tokens = words.gather(1, tokens)
        scores = allowed.gather(1, tokens)
        if end is not None:
            tally = (tally[0] | (tokens == end),)
        if banned is not None:
            tally = (tally[0] | scores.isinf(),)
        return Picks(scores, tokens), tally

    def finished(self, tally: Tensors) -> Tensor:
        """An input's draws leave together, so that a step which draws at random sees the same rows."""
        return (
            tally[0]
            if self.draws == 1
            else tally[0].view(-1, self.draws).all(dim=1).repeat_interleave(self.draws)
        )

    def sentences(self, record: list[np.ndarray], end: int | None) -> list[Sentence]:
        scores, tokens = (array[:, :, 0].T for array in record)
        stops = (tokens == end) | ~np.isfinite(scores)
        found = []
        for job, (ended, place) in enumerate(zip(stops.any(1).tolist(), stops.argmax(1), strict=True)):
            length = place if ended else tokens.shape[1]
            total = float(scores[job, : length + ended].sum(dtype=np.float64))
            found.append(Sentence(job, tuple(tokens[job, :length].tolist()), ended, total))
        return found


def _within_float32(number: float) -> float:
    return min(max(number, 1e-37), 1e37)


def _nucleus(shares: Tensor, top_p: float) -> Tensor:
    """Keeps the fewest likeliest shares that make up `top_p`, and any that equal the least of them."""
    descending = shares.sort(dim=1, descending=True).values
    cumulative = descending.cumsum(1)
    last = (cumulative < top_p * cumulative[:, -1:]).sum(dim=1, keepdim=True)
    return shares.masked_fill(shares < descending.gather(1, last), 0)
