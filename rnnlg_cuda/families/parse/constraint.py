"""Keeps a search to the steps that lead to a whole tree over exactly the input's words."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rnnlg_cuda.core.network import Tensors
from rnnlg_cuda.decoding.constraints import PureConstraint
from rnnlg_cuda.families.parse.codec import CLOSE, FIRST_OPEN, MAX_DEPTH, TreeCodec
from rnnlg_cuda.text import EOS


def most_phrases(words: int) -> int:
    return 2 * words + 4


def most_steps(words: int) -> int:
    """With the end token."""
    return words + 2 * most_phrases(words) + 1


class WellFormed(PureConstraint):
    """Some step is always allowed, and every tree ends within `most_steps`.

    The state is the words that are left, the depth, the phrases that may still open, and whether the
    latest phrase is empty.
    """

    def __init__(self, codec: TreeCodec, lengths: Sequence[int]) -> None:
        self._first_tag, self._size, self._lengths = codec.first_tag, len(codec.vocabulary), lengths
        self.key = "tree", self._first_tag, self._size

    def start(self, device: torch.device, max_length: int) -> Tensors:
        if (needed := most_steps(max(self._lengths))) > max_length:
            raise ValueError(f"max_length is {max_length}, but a tree may need {needed} steps")
        left = torch.tensor(self._lengths, device=device)
        spare = torch.tensor(list(map(most_phrases, self._lengths)), device=device)
        return left, torch.zeros_like(left), spare, torch.zeros_like(left, dtype=torch.bool)

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        left, depth, spare, empty = state
        banned = empty.new_ones(len(left), self._size)
        banned[:, EOS] = (left > 0) | (depth > 0)
        banned[:, CLOSE] = empty | (depth <= 0)
        banned[:, FIRST_OPEN : self._first_tag] = ((left <= 0) | (spare <= 0) | (depth >= MAX_DEPTH))[:, None]
        banned[:, self._first_tag :] = (left <= 0)[:, None]
        return banned

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        left, depth, spare, _ = state
        opens = (tokens >= FIRST_OPEN) & (tokens < self._first_tag)
        depth = depth + opens.long() - (tokens == CLOSE).long()
        return left - (tokens >= self._first_tag).long(), depth, spare - opens.long(), opens
