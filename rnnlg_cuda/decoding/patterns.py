"""A constraint that fixes a sentence's length, and what kind of token stands in each place."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import PureConstraint, Tensors

FREE = -1
DOUBLES = 128  # the kind of a token that may follow itself


class Pattern(PureConstraint):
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
        self._places = torch.tensor([[*row, (end, 0)] for row in places])
        self._kinds = torch.from_numpy(kinds.astype(np.uint8)).repeat(len(places), 1)
        for row, tokens, fixed in zip(self._kinds, used, places, strict=True):
            row[[*tokens, *(token for token, _ in fixed if token != FREE)]] = 0
        self._end, self.key, self.fixed = end, ("pattern", end), 2

    def start(self, device: torch.device, max_length: int) -> Tensors:
        if (needed := self._places.shape[1]) > max_length:
            raise ValueError(f"max_length is {max_length}, but a sentence needs {needed} tokens")
        said = torch.full((len(self._places), needed), self._end, device=device)  # the latest first
        return self._places.to(device), self._kinds.to(device), torch.zeros_like(said[:, :1]), said

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        places, kinds, count, said = state
        fixed, wanted = (part.gather(1, count % places.shape[1]) for part in places.unbind(2))
        last, earlier = said[:, :1], said[:, 1:]
        spent = torch.cat([last.masked_fill(kinds.gather(1, last) >= DOUBLES, self._end), earlier], dim=1)
        unfit = ((kinds & wanted.to(torch.uint8)) == 0) | (fixed != FREE)
        # The end token never fills a free place, so it can stand for no token.
        forced = fixed.masked_fill(fixed == FREE, self._end)
        return unfit.scatter(1, spent, True).scatter(1, forced, fixed == FREE)

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        places, kinds, count, said = state
        return places, kinds, count + 1, torch.cat([tokens[:, None], said[:, :-1]], dim=1)
