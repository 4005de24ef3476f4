"""Beam search and sampling, over a model whose logits are looked up by input and last two tokens."""

import itertools
import math
from collections import Counter
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rnnlg_cuda.decoding import SlotComplete, beam_search, sample, stream
from rnnlg_cuda.reference import beam_search as reference
from rnnlg_cuda.reference import sampling
from rnnlg_cuda.reference.functions import log_softmax
from tests.support.searching import as_one_kernel, assert_paths_agree, plainly

END, INPUTS = 1, 30


@pytest.fixture(params=[as_one_kernel, plainly], ids=["compiled", "plain"])
def path(request):
    with request.param():
        yield


class Trigram:
    """Each V is a compilation, so the tests keep to a few."""

    def __init__(self, V, seed=0, device="cpu"):
        self.table = np.random.default_rng(seed).normal(size=(INPUTS, V, V, V)).astype(np.float32) * 2
        self.tensor, self.device = torch.tensor(self.table, device=device), device

    def step(self, tokens, state, which):
        return self.tensor[which, state[0], tokens], (tokens,)

    def next_logits(self, which, prefix):
        return self.table[(which, *(END, END, *prefix)[-2:])].astype(float)

    def search(self, inputs, function=beam_search, **options):
        which = torch.tensor(inputs, device=self.device)
        return function(
            self.step, (torch.full_like(which, END),), start=END, context=(which,), **{"end": END} | options
        )


def sentences(hypotheses):
    return [hypothesis.tokens for hypothesis in hypotheses]


@pytest.mark.parametrize("constrained", [False, True])
def test_equals_the_reference(backend, constrained):
    debts = st.dictionaries(st.sampled_from([2, 3]), st.integers(1, 2))

    @settings(max_examples=4 if backend.slow else 40)
    @given(
        st.sampled_from([4, 9]),
        st.integers(1, 12),
        st.integers(1, 12),
        st.integers(5, 9),
        st.lists(debts, min_size=1, max_size=3),
    )
    def holds(V, beam, candidates, max_length, owed):
        model, restricted = Trigram(V, beam, backend.device), [0, 2, 3]
        constraint = SlotComplete(owed, restricted, V, END) if constrained else None
        found = model.search(
            range(len(owed)), beam=beam, candidates=candidates, max_length=max_length, constraint=constraint
        )
        for which, hypotheses in enumerate(found):

            def banned(prefix, which=which):
                return reference.slot_complete(prefix, V, END, max_length, owed[which], restricted)

            expected = reference.beam_search(
                lambda prefix, which=which: model.next_logits(which, prefix),
                END, beam, candidates, max_length, banned if constrained else None,
            )  # fmt: skip
            # A trigram model gives some pairs of sentences the same probability, in either order.
            assert [h.log_probability for h in hypotheses] == pytest.approx(
                [p for _, p in expected], abs=1e-4
            )
            assert sorted(sentences(hypotheses)) == sorted(tokens for tokens, _ in expected)
            for tokens in sentences(hypotheses) if constrained else ():
                assert Counter(token for token in tokens if token in restricted) == owed[which]

    with as_one_kernel() if backend.name != "eager" else nullcontext():
        holds()


def test_the_same_at_batch_1_and_batch_30_with_no_duplicates(path):
    model = Trigram(9)
    for which, hypotheses in enumerate(model.search(range(30), beam=8, max_length=15)):
        assert model.search([which], beam=8, max_length=15) == [hypotheses]
        assert len(set(sentences(hypotheses))) == len(hypotheses) >= 8


def test_the_best_does_not_depend_on_how_many_are_asked_for():
    model = Trigram(9)
    everything = model.search(range(5), beam=8)
    for n in (1, 3):
        assert model.search(range(5), beam=8, n_best=n) == [found[:n] for found in everything]


@pytest.mark.parametrize("beam", [64, 200])
@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_beam_wider_than_everything_is_exhaustive_search(path, beam, length_penalty):
    model, words = Trigram(4), [0, 2, 3]
    every = [tokens for length in range(4) for tokens in itertools.product(words, repeat=length)]

    def score(tokens):
        steps = enumerate((*tokens, END))
        return (
            sum(log_softmax(model.next_logits(0, tokens[:t]))[token] for t, token in steps)
            / (len(tokens) + 1) ** length_penalty
        )

    (found,) = model.search([0], beam=beam, max_length=4, length_penalty=length_penalty)
    assert sentences(found) == sorted(every, key=score, reverse=True)
    assert [h.score for h in found] == pytest.approx(sorted(map(score, every), reverse=True), abs=1e-5)


def test_owed_tokens_are_forced_on_a_model_that_never_says_them(path):
    model = Trigram(9)
    model.tensor[..., [END, 2]] = -1e4
    (found,) = model.search([0], beam=2, max_length=7, constraint=SlotComplete([{2: 3}], [2], 9, END))
    assert found and all(tokens.count(2) == 3 and len(tokens) <= 6 for tokens in sentences(found))


def test_samples_follow_the_tempered_top_k_distribution(path):
    model = Trigram(9)
    model.tensor[:] = torch.tensor([0.05, 0.15, 0.1, 0.4, 0.2, 0.1, 0, 0, 0]).log()
    drawn = model.search([0] * 3000, sample, seeds=range(3000), temperature=0.5, top_k=3, max_length=2)
    shares = Counter(found[0].tokens for found in drawn)
    weights = {(3,): 0.4**2, (4,): 0.2**2, (): 0.15**2}
    assert {tokens: count / 3000 for tokens, count in shares.items()} == pytest.approx(
        {tokens: weight / sum(weights.values()) for tokens, weight in weights.items()}, abs=0.02
    )
    assert {round(found[0].log_probability, 4) for found in drawn if found[0].tokens == (3,)} == {
        round(math.log(0.06), 4)
    }


def test_samples_depend_on_their_own_seed_only(path):
    model = Trigram(9)
    together = model.search([0, 1, 2], sample, seeds=[5, 6, 7], draws=10)
    assert (
        model.search([1], sample, seeds=[6], draws=10)
        == together[1:2]
        != model.search([1], sample, seeds=[7], draws=10)
    )
    assert all(len(set(sentences(found))) == len(found) for found in together)


@given(
    st.sampled_from([4, 9]),
    st.sampled_from([END, None]),
    st.sampled_from([0.01, 0.7, 1, 3]),
    st.integers(0, 10),
    st.sampled_from([1e-9, 0.35, 0.9, 1]),
    st.sampled_from([None, {}, {2: 2}]),
    st.booleans(),
    st.integers(0, 999),
)
@settings(max_examples=100)
def test_every_draw_equals_the_reference(path, V, end, temperature, top_k, top_p, owed, ties, seed):
    model, owed = Trigram(V, seed), None if end is None else owed
    if ties and not 0 < top_k < V:  # torch's own order then decides
        model.tensor[:] = torch.from_numpy(model.table.round(out=model.table))
    shaping = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    constraint = None if owed is None else SlotComplete([owed] * 2, [0, 2], V, END)
    options = {"end": end, "max_length": 8, "constraint": constraint, "distinct": False}
    found = model.search([0, 1], sample, seeds=[seed, 7], draws=3, **options, **shaping)
    banned = constraint and partial(
        reference.slot_complete, V=V, end=END, max_length=8, owed=owed, restricted=[0, 2]
    )
    for which, own in enumerate([seed, 7]):
        uniforms = np.random.default_rng(own).random((8, 3), np.float32).T
        expected = [
            sampling.sample(partial(model.next_logits, which), end, row, banned=banned, **shaping)
            for row in uniforms
        ]
        assert sentences(found[which]) == [tokens for tokens, _ in expected]
        assert [h.log_probability for h in found[which]] == pytest.approx([p for _, p in expected], abs=1e-4)
        lengths = [len(tokens) + (end is not None) for tokens, _ in expected]
        assert [h.score * n for h, n in zip(found[which], lengths, strict=True)] == pytest.approx(
            [p for _, p in expected], abs=1e-4
        )


@pytest.mark.parametrize("top_k", [1, 3, 40])
def test_ties_among_the_top_k_fall_as_in_the_plain_search(top_k):
    table = torch.randn(200, 200, generator=torch.Generator().manual_seed(0)).round()
    options = {
        "start": 0,
        "end": END,
        "seeds": [0],
        "draws": 9,
        "top_k": top_k,
        "max_length": 9,
        "distinct": False,
    }
    constraint = SlotComplete([{}], range(5, 60), 200, END)
    assert_paths_agree(
        lambda: sample(
            lambda tokens, state: (table[tokens], state), (torch.zeros(1),), constraint=constraint, **options
        )
    )


def test_a_seed_gives_the_samples_of_the_first_release(path):
    found = Trigram(9).search([0, 1], sample, seeds=[3, 4], draws=2, top_k=5, temperature=0.8, max_length=7)
    assert list(map(sentences, found)) == [[(), (5, 7, 5, 8, 3, 7)], [()]]


@pytest.mark.parametrize("chunk", [1, 3, 50])
@pytest.mark.parametrize(("end", "constrained"), [(None, False), (END, False), (END, True)])
def test_a_stream_is_the_sample_in_pieces(path, end, constrained, chunk):
    model, constraint = (
        Trigram(9),
        SlotComplete([{2: 2}, {}, {3: 1}, {}], [2, 3], 9, END) if constrained else None,
    )
    options = {"seeds": range(4), "end": end, "max_length": 11, "top_p": 0.95, "constraint": constraint}
    chunks = list(model.search(range(4), stream, chunk=chunk, **options))
    expected = [found[0].tokens for found in model.search(range(4), sample, **options)]
    said = [()] * 4
    for one in chunks:
        assert max(map(len, one.tokens)) <= chunk
        said = [before + new for before, new in zip(said, one.tokens, strict=True)]
        latest = [
            (END, END, *s, *[END] * (over and end is not None))[-2:]
            for s, over in zip(said, one.ended, strict=True)
        ]
        assert list(zip(one.state[0].tolist(), one.last.tolist(), strict=True)) == latest
        one.state[0].fill_(-99)  # it is the caller's own
    assert said == expected and [all(one.ended) for one in chunks] == [False] * (len(chunks) - 1) + [True]


def test_a_stream_with_no_end_goes_on(path):
    chunks = Trigram(9).search([0], stream, seeds=[0], end=None, chunk=100)
    assert [len(one.tokens[0]) for one in itertools.islice(chunks, 3)] == [100] * 3


@pytest.mark.parametrize("options", [{}, {"function": sample, "seeds": [0]}], ids=["beam", "sample"])
def test_nan_from_the_model_is_an_error(path, options):
    model = Trigram(9)
    model.tensor[0, END, END, 3] = math.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        model.search([0], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "at least 1"),
        ({"n_best": 0}, "at least 1"),
        ({"max_length": 3, "constraint": SlotComplete([{2: 3}], [], 9, END)}, "needs 4 tokens"),
        ({"constraint": SlotComplete([{}, {}], [], 9, END)}, "2 inputs"),
        ({"function": sample, "seeds": [1, 2]}, "a seed for each"),
        ({"function": sample, "seeds": [1], "temperature": 0}, "above 0"),
        ({"function": sample, "seeds": [1], "top_p": 0}, "top_p"),
        ({"function": stream, "seeds": [1], "chunk": 0}, "chunk"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Trigram(9).search([0], **options)
