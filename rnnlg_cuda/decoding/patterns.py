"""A constraint that fixes a sentence's length, and what kind of token stands in each place."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import Tensors

FREE = -1
DOUBLES = 128  # the kind of a token that may follow itself


class Pattern:
    """Each input's sentence fills its places and then ends. A free place never takes a token that the
    sentence has already used, except to double the one just before it, if that is one of the `DOUBLES`.

    Args:
        kinds: (V), each token's kinds as bits. A token with none never fills a free place.
        places: for each input, each place's (token or `FREE`, the kinds that may fill it if it is free).
            All inputs have the same number of places.
        used: for each input, further tokens that free places must avoid.
        end: the token that closes a sentence.
    """

    def __init__(
        self,
        kinds: np.ndarray,
        places: Sequence[Sequence[tuple[int, int]]],
        used: Sequence[Iterable[int]],
        end: int,
    ) -> None:
        self._kinds = torch.from_numpy(kinds.astype(np.uint8))
        self._places = torch.tensor([[*row, (end, 0)] for row in places])
        self._unused = self._kinds.repeat(len(places), 1)
        for row, tokens, fixed in zip(self._unused, used, places, strict=True):
            row[[*tokens, *(token for token, _ in fixed if token != FREE)]] = 0
        self._end = end

    def start(self, device: torch.device, max_length: int) -> Tensors:
        if (needed := self._places.shape[1]) > max_length:
            raise ValueError(f"max_length is {max_length}, but a sentence needs {needed} tokens")
        last = torch.full((len(self._places), 1), self._end, device=device)
        return self._places.to(device), self._unused.to(device), last

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        places, unused, _ = state
        fixed, wanted = places[:, 0, :1], places[:, 0, 1:].to(torch.uint8)
        others = torch.arange(unused.shape[1], device=unused.device) != fixed
        return others & ((fixed != FREE) | ((unused & wanted) == 0))

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        places, unused, last = state
        new = tokens[:, None].clone()
        kinds = unused.scatter_(1, last, 0).gather(1, new)
        return places.roll(-1, dims=1), unused.scatter_(1, new, kinds * (kinds >= DOUBLES)), new
