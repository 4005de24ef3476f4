"""A constraint that follows an automaton, for facts that many phrases can state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import SlotComplete, Tensors

FORBIDDEN = -1
MOST_FACTS = 62  # a fact is a bit


class Automaton:
    """From state s, which starts at 0, a token leads to `moves[s, columns[token]]`. Arriving in a state is
    the reading `readings[s]`. The end token and every owed one give reading 0, which is free."""

    def __init__(self, columns: np.ndarray, moves: np.ndarray, readings: np.ndarray) -> None:
        tables = columns, moves, readings
        self._tables = {torch.device("cpu"): tuple(torch.from_numpy(t.astype(np.int32)) for t in tables)}

    def on(self, device: torch.device) -> Tensors:
        """The three tables. They are kept, so a CUDA graph may go on reading them."""
        if device not in self._tables:
            self._tables[device] = tuple(table.to(device) for table in self._tables[torch.device("cpu")])
        return self._tables[device]


class FactComplete:
    """As `slots`, and no sentence makes a forbidden reading, or ends while it owes a fact and has room.

    Args:
        pays: for each input and reading, `FORBIDDEN`, or the facts of which it pays the first still owed.
        owed: for each input, its facts.
    """

    def __init__(
        self, slots: SlotComplete, automaton: Automaton, pays: Sequence[Sequence[int]], owed: Sequence[int]
    ) -> None:
        self.slots, self.automaton = slots, automaton
        self.pays, self.owed = (torch.from_numpy(np.array(rows, np.int64)) for rows in (pays, owed))
        columns, _, readings = automaton.on(self.pays.device)
        if len(columns) != slots.table.shape[1] or (len(pays) and readings.max() >= self.pays.shape[1]):
            raise ValueError("the automaton needs a column for each token, and `pays` one for each reading")

    @property
    def key(self) -> Automaton:
        """What a graph of the search depends on, besides its state."""
        return self.automaton

    def start(self, device: torch.device, max_length: int) -> Tensors:
        pays, owed = self.pays.to(device), self.owed.to(device)
        self.automaton.on(owed.device)
        return *self.slots.start(device, max_length), pays, owed, torch.zeros_like(owed)

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        pays, owed, place = state[2:]
        columns, moves, readings = self.automaton.on(place.device)
        forbidden = (pays == FORBIDDEN).gather(1, readings[moves[place]].long())
        banned = self.slots.banned(state[:2], room) | forbidden.index_select(1, columns)
        banned[:, self.slots.end] |= (owed != 0) & (room > 0)
        return banned

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        pays, owed, place = state[2:]
        columns, moves, readings = self.automaton.on(place.device)
        place = moves[place, columns[tokens]].long()
        payable = pays.gather(1, readings[place].long()[:, None])[:, 0] & owed
        return *self.slots.advance(state[:2], tokens), pays, owed - (payable & -payable), place
