"""Decoding by maximum mutual information, with an anti-language-model term (Li et al. 2016)."""

from typing import Any, Protocol

import torch
from torch import Tensor

from rnnlg_cuda.decoding.constraints import Tensors
from rnnlg_cuda.decoding.pure import Description, Pure


class Stepper(Protocol):
    """What a search takes: `beam_search(model.step, model.state, context=model.context, ...)`."""

    state: Tensors
    context: Tensors

    @property
    def step(self) -> Any: ...


class AntiLanguageModel:
    """A `Stepper` that scores a token as log p_model - weight · log p_language, for a sentence's first
    `words` tokens. Later ones keep their own log probability, since the term would reward bad grammar.

    Its scores are not probabilities, so give `beam_search` `normalise=False`.
    """

    def __init__(self, model: Stepper, language: Stepper, weight: float, words: int) -> None:
        self.model = model
        first = (*model.state, *model.context)[0]
        left = torch.full((len(first), 1), words, device=first.device)
        self.state = left, *model.state, *language.state
        self.context = *model.context, *language.context, torch.full_like(left, weight, dtype=torch.float32)
        self.step = _Contrasting(model.step, language.step, len(model.state), len(model.context))


class _Contrasting(Pure):
    def __init__(self, model: Any, language: Any, states: int, contexts: int) -> None:
        """The two counts are of the model's own tensors."""
        self.model, self.language, self.counts = model, language, (states, contexts)

    def __call__(self, tokens: Tensor, state: Tensors, *context: Tensor) -> tuple[Tensor, Tensors]:
        left, n, m = state[0], 1 + self.counts[0], self.counts[1]
        logits, own = self.model(tokens, state[1:n], *context[:m])
        generic, other = self.language(tokens, state[n:], *context[m:-1])
        weight = ((left > 0) * context[-1]).to(logits.dtype)
        return logits.log_softmax(dim=1) - weight * generic.log_softmax(dim=1), (left - 1, *own, *other)

    def described(self) -> Description | None:
        model, language = (
            isinstance(step, Pure) and step.described() for step in (self.model, self.language)
        )
        if not model or not language:
            return None
        # The language model's sources have a length of their own.
        state, context = ([letters.replace("S", "R") for letters in axes] for axes in language[2:])
        return Description(
            model.tensors + language.tensors,
            (model.settings, language.settings, self.counts),
            ["B", *model.state_axes, *state],
            [*model.context_axes, *context, "B"],
        )
