"""Several generators with one vocabulary, decoded as one by averaging their probabilities."""

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import pad

from rnnlg_cuda import graphs
from rnnlg_cuda.core.dataset import BUCKET
from rnnlg_cuda.core.network import Inputs, Tensors
from rnnlg_cuda.core.tokens import TokenGenerator
from rnnlg_cuda.decoding.problem import Logits
from rnnlg_cuda.decoding.pure import Description, Pure, described_module


class Ensemble:
    """The `state`, `context` and `step` of one search: the members' own, side by side.

    `bias` (B,V) is added to each input's logits. `seeds` decide any latent variable.
    """

    def __init__(
        self,
        members: Sequence[TokenGenerator],
        conditions: Sequence[Hashable],
        bias: Tensor | None = None,
        seeds: Sequence[int] = (),
    ) -> None:
        self.members = members
        starts = [
            member.start_search(
                _bucketed(member.search_inputs(conditions), member.RAGGED) | member.latents(seeds)
            )
            for member in members
        ]
        self.state = tuple(tensor for state, _ in starts for tensor in state)
        self.context = tuple(tensor for _, context in starts for tensor in context)
        if bias is not None:
            self.context += (bias.to(members[0].words),)
        self.step = _Averaging(
            members, [(len(state), len(context)) for state, context in starts], bias is not None
        )


class _Averaging(Pure):
    def __init__(
        self, members: Sequence[TokenGenerator], counts: list[tuple[int, int]], biased: bool
    ) -> None:
        """`counts` are of each member's tensors in the state, and in the context."""
        self.members, self.counts, self.biased = members, counts, biased

    def __call__(self, tokens: Tensor, state: Tensors, *context: Tensor) -> tuple[Logits, Tensors]:
        states, contexts = iter(state), iter(context)
        stepped = [
            member.step(tokens, tuple(islice(states, n_state)), *islice(contexts, n_context))
            for member, (n_state, n_context) in zip(self.members, self.counts, strict=True)
        ]
        logits = stepped[0][0] if len(stepped) == 1 else _averaged([logits for logits, _ in stepped])
        state = tuple([tensor for _, new in stepped for tensor in new])
        return logits + context[-1] if self.biased else logits, state  # type: ignore[operator]

    def described(self) -> Description | None:
        if not all(member.is_pure() for member in self.members):
            return None
        tensors: list[Tensor] = []
        settings = tuple([(described_module(member, tensors), member.sizes) for member in self.members])
        state_axes, context_axes = list[str](), list[str]()
        for member, (n_state, n_context) in zip(self.members, self.counts, strict=True):
            state_axes += [*member.state_axes(), *"B" * n_state][:n_state]
            context_axes += [*member.context_axes(), *"B" * n_context][:n_context]
        return Description(tensors, (settings, self.biased), state_axes, context_axes + ["B"] * self.biased)


def _bucketed(inputs: Inputs, names: Sequence[str]) -> Inputs:
    """On a GPU, inputs of like length get one shape, so that their searches share a graph."""
    ragged = (name for name in names if name in inputs and graphs.available(inputs[name].device))
    return inputs | {name: pad(inputs[name], (0, -inputs[name].shape[-1] % BUCKET)) for name in ragged}


def _averaged(logits: list[Logits]) -> Logits:
    totals = [reduce(torch.add, parts) for parts in zip(*map(_softmax, logits), strict=True)]
    # The floor keeps an owed token possible even where every member's probability underflows.
    found = [total.clamp(min=torch.finfo(total.dtype).tiny).log() - math.log(len(logits)) for total in totals]
    return found[0] if len(found) == 1 else tuple(found)


def _softmax(logits: Logits) -> list[Tensor]:
    if isinstance(logits, Tensor):
        return [logits.softmax(dim=1)]
    total = torch.stack([part.logsumexp(dim=1) for part in logits], dim=1).logsumexp(dim=1, keepdim=True)
    return [(part - total).exp() for part in logits]
