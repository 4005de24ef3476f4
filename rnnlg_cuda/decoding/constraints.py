"""Rules about which token may come next."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


class Constraint(Protocol):
    """Keeps tensors with one row for each hypothesis, which the search reorders with the beam."""

    def start(self, device: torch.device, max_length: int) -> Tensors:
        """The state before the first token, with one row for each input."""

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        """(N,V) booleans. `room` is a scalar: how many more tokens fit before the end token."""

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        """The state after `tokens` (N). It may change `state` in place. Some rows are dead
        hypotheses, whose tokens may be banned ones."""


class PureConstraint:
    """One of this project's own, which a search compiles as it does a step.

    Its `banned` and `advance` depend only on their state and tokens, and on what `key` stands for. They
    ignore `room`, and change nothing in place.
    """

    key: Hashable
    fixed = 0  # so many tensors at the start of its state never change

    def start(self, device: torch.device, max_length: int) -> Tensors:
        raise NotImplementedError

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        raise NotImplementedError

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        raise NotImplementedError


# Each hypothesis has a byte for each token: BANNED, FREE, or FREE + the number of times that it is owed.
# The end token is owed once nothing else is. One comparison then gives the bans, however urgent things are.
BANNED, FREE, OWED = 0, 1, 2
MOST_OWED = 250


class SlotComplete:
    """Each input's sentence holds exactly the tokens that it owes, and is not empty.

    A restricted token that is not owed is banned, and so is the end while any is owed. When only the
    owed tokens still fit, they are forced, so the guarantee holds for every model and input.

    Args:
        owed: for each input, {token: count}.
        restricted: tokens that may be said only when owed. List the unknown word here to ban it.
        vocabulary_size: V.
        end: the token that closes a sentence.
    """

    def __init__(
        self, owed: Sequence[Mapping[int, int]], restricted: Iterable[int], vocabulary_size: int, end: int
    ) -> None:
        self.end = end
        self.table = np.full((len(owed), vocabulary_size), FREE, np.uint8)
        self.table[:, [*restricted, end]] = BANNED
        for row, counts in zip(self.table, owed, strict=True):
            for token, count in counts.items():
                if token == end or not 0 <= token < vocabulary_size or not 0 <= count <= MOST_OWED:
                    raise ValueError(f"the token {token} cannot be owed {count} times")
                row[token] = FREE + count if count else BANNED
        self.debts = np.array([sum(counts.values()) for counts in owed], np.int64)

    def start(self, device: torch.device, max_length: int) -> Tensors:
        if (needed := self.debts.max(initial=1) + 1) > max_length:
            raise ValueError(
                f"max_length is {max_length}, but a sentence needs {needed} tokens, the end included"
            )
        return torch.from_numpy(self.table).to(device), torch.from_numpy(self.debts).to(device)

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        table, debt = state
        urgent = (debt >= room).view(torch.uint8)[:, None]
        # On a CPU torch vectorises a comparison only when its result has the operands' type.
        return torch.le(table, urgent, out=torch.empty_like(table)).view(torch.bool)

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        table, debt = state
        entry = table.gather(1, tokens[:, None])
        paid = (entry >= OWED).view(torch.uint8)
        table.scatter_(1, tokens[:, None], (entry - paid).masked_fill_(entry == OWED, BANNED))
        debt = debt - paid[:, 0]
        table[:, self.end] = (debt == 0) * OWED
        return table, debt
