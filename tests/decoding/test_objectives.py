"""Mutual information, patterns and consensus, each against a listing of every sentence."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlg_cuda.decoding import Hypothesis, beam_search
from rnnlg_cuda.decoding.consensus import by_consensus
from rnnlg_cuda.decoding.mutual_information import AntiLanguageModel
from rnnlg_cuda.decoding.patterns import DOUBLES, FREE, Pattern

V, END = 5, 0


class Bigrams:
    def __init__(self, seed):
        self.logits = torch.randn(V, V, generator=torch.Generator().manual_seed(seed))
        self.state, self.context = (torch.zeros(1, 1),), ()

    def step(self, words, state):
        return self.logits[words], state

    def terms(self, tokens):
        return self.logits.log_softmax(dim=1)[[END, *tokens], [*tokens, END]]


def best(model, **options):
    shared = {"start": END, "end": END, "beam": 100, "candidates": 100, "max_length": 4, "length_penalty": 0}
    return beam_search(model.step, model.state, context=model.context, **shared | options)[0][0]


@given(st.integers(0, 999), st.floats(0, 1), st.integers(1, 4))
def test_mutual_information_discounts_only_the_first_words(seed, weight, words):
    model, language = Bigrams(seed), Bigrams(seed + 1)

    def score(tokens):
        return float(model.terms(tokens).sum() - weight * language.terms(tokens)[:words].sum())

    found = best(AntiLanguageModel(model, language, weight, words), normalise=False)
    every = [tokens for n in range(4) for tokens in product(range(1, V), repeat=n)]
    assert found.score == pytest.approx(score(found.tokens), abs=1e-5)
    assert found.score == pytest.approx(max(map(score, every)), abs=1e-5)


@given(st.integers(0, 999))
def test_a_pattern_gives_the_likeliest_sentence_that_fits(seed):
    model, kinds = Bigrams(seed), np.array([0, 1, 1, 2, 1])
    pattern = Pattern(kinds, [[(FREE, 1), (4, 0), (FREE, 3)]], [[]], END)
    fitting = [(a, 4, b) for a in (1, 2) for b in (1, 2, 3) if a != b]
    assert best(model, constraint=pattern).tokens == max(
        fitting, key=lambda tokens: model.terms(tokens).sum()
    )


@pytest.mark.parametrize(("kind", "sentence"), [(1, (1, 2, 3)), (1 | DOUBLES, (1, 1, 2))])
def test_only_a_marked_token_is_doubled_and_only_once(kind, sentence):
    model = Bigrams(0)
    model.logits = torch.tensor([0.0, 9, 5, 3, 0]).repeat(V, 1)
    model.logits[END, 1] = model.logits[1, 2] = 10
    pattern = Pattern(np.array([0, kind, 1, 1, 1]), [[(FREE, 1)] * 3], [[]], END)
    assert best(model, constraint=pattern).tokens == sentence


def test_consensus_prefers_what_most_of_the_probability_shares():
    def drawn(*pairs):
        return [Hypothesis(tokens, math.log(p), 0) for tokens, p in pairs]

    alike = drawn(((1, 2, 3, 4, 5), 0.25), ((1, 2, 3, 4, 6), 0.2), ((7, 1, 2, 3, 4), 0.2))
    for p, first in ((0.35, alike[0].tokens), (1, (8, 9, 8, 7, 6))):
        samples = drawn(((8, 9, 8, 7, 6), p)) + [
            h._replace(log_probability=h.log_probability - 2 * (p == 1)) for h in alike
        ]
        assert by_consensus(samples, samples, 100)[0].tokens == first
