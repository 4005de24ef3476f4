"""Several generators with one vocabulary, decoded as one by averaging their probabilities."""

import math
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from rnnlg_cuda.models.writer import Tensors, Writer
from rnnlg_cuda.text import Meaning


class Ensemble:
    """The `state`, `context` and `step` of one search: the members' own, side by side."""

    def __init__(self, members: Sequence[Writer], meanings: Sequence[Meaning]) -> None:
        starts = [member.start(member.acts(meanings)) for member in members]
        self.state = tuple(tensor for state, _ in starts for tensor in state)
        self.context = tuple(tensor for _, context in starts for tensor in context)
        self._members = [
            (m, len(state), len(context)) for m, (state, context) in zip(members, starts, strict=True)
        ]

    def step(self, words: Tensor, state: Tensors, *context: Tensor) -> tuple[Tensor, Tensors]:
        states, contexts = iter(state), iter(context)
        stepped = [
            member.step(words, tuple(islice(states, n_state)), *islice(contexts, n_context))
            for member, n_state, n_context in self._members
        ]
        if len(stepped) == 1:
            return stepped[0]
        total = stepped[0][0].softmax(dim=1)
        for logits, _ in stepped[1:]:
            total += logits.softmax(dim=1)
        # The floor keeps an owed token possible even where every member's probability underflows.
        mean = total.clamp_(min=torch.finfo(total.dtype).tiny).log_().sub_(math.log(len(stepped)))
        return mean, tuple(tensor for _, new in stepped for tensor in new)
