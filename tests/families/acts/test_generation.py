from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.families import family_of
from rnnlg_cuda.families.acts.generation import best_sentences, propose
from rnnlg_cuda.families.acts.options import ActArchitecture, ActDecoding
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Example, parse_act
from rnnlg_cuda.text import EOS, UNK
from tests.support import tape, tiny
from tests.support.parity import assert_close
from tests.support.searching import plainly

GENERATORS = ["sclstm", "hlstm", "encdec"]


def meanings(count=12):
    return list(dict.fromkeys(tiny.demo()[2][0].conditions))[:count]


def proposed(bundle, chosen, **options):
    return propose(bundle.networks, bundle.codec, chosen, bundle.decoding, **options)


@pytest.mark.parametrize("decode", ["beam", "greedy", "sample"])
@pytest.mark.parametrize("name", GENERATORS)
def test_even_an_untrained_model_says_each_slot_exactly_once(name, decode):
    bundle = tiny.bundle(name, decode=decode, beam=4, candidates=4, max_length=34)
    for meaning, hypotheses in zip(meanings(), proposed(bundle, meanings()), strict=True):
        assert hypotheses
        for hypothesis in hypotheses:
            said = Counter(
                token for token in hypothesis.tokens if token in (UNK, EOS, *bundle.codec.restricted)
            )
            assert said == dict(meaning.owed) and 0 < len(hypothesis.tokens) < 34


@pytest.mark.parametrize("name", GENERATORS)
def test_log_probabilities_are_the_models_own_whatever_the_batch(name):
    bundle = tiny.bundle(name, beam=5, candidates=5, max_length=34)
    network, together = bundle.networks[0], proposed(bundle, meanings(30))
    for meaning, hypotheses in zip(meanings(3), together, strict=False):
        assert [h.tokens for h in proposed(bundle, [meaning])[0]] == [h.tokens for h in hypotheses]
        nll = Sentences(network, [meaning] * len(hypotheses), [h.tokens for h in hypotheses]).nll(network)
        assert_close(np.array([-h.log_probability for h in hypotheses]), nll)


@pytest.mark.parametrize("decode", ["beam", "sample"])
@pytest.mark.parametrize("names", [["sclstm"], ["hlstm", "encdec"]])
def test_a_replayed_step_gives_the_same_sentences(monkeypatch, names, decode):
    bundle = tiny.bundle(*names, decode=decode, beam=3, candidates=3, max_length=34)
    expected = [[h.tokens for h in one] for one in proposed(bundle, meanings(5), cuda_graphs=False)]
    tapes = tape.install(monkeypatch)
    with plainly():
        assert [[h.tokens for h in one] for one in proposed(bundle, meanings(5))] == expected
    assert len(tapes) in (1, 2)  # of many steps, and of one for those that are left


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("decode", ["beam", "sample"])
@pytest.mark.parametrize("name", GENERATORS)
def test_a_cuda_graph_gives_the_same_sentences(name, decode):
    bundle = tiny.bundle(name, decode=decode, beam=3, candidates=3, max_length=34).to("cuda")
    with plainly():
        assert proposed(bundle, meanings(), cuda_graphs=True) == proposed(
            bundle, meanings(), cuda_graphs=False
        )


def test_an_ensemble_averages_probabilities():
    members, words = tiny.bundle(*GENERATORS).networks, torch.tensor([EOS, 5])

    def probabilities(chosen):
        model = Ensemble(chosen, meanings(2))
        return model.step(words, model.state, *model.context)[0].softmax(dim=1)

    with torch.no_grad():
        assert_close(probabilities(members), sum(probabilities([member]) for member in members) / 3, floor=0)


@pytest.mark.parametrize("name", ["backward", "classifier"])
def test_a_heavy_reranker_decides_the_order(name):
    bundle = tiny.bundle(
        "sclstm", name, beam=6, candidates=6, max_length=34, backward_weight=1000, classifier_weight=1000
    )
    (ranked,) = best_sentences(bundle.networks, bundle.codec, meanings(1), bundle.decoding)
    prepared = Sentences(bundle.networks[1], meanings(1) * len(ranked), ranked)
    costs = prepared.nll(bundle.networks[1]) / (prepared.host_lengths if name == "backward" else 1)
    assert len(ranked) == 6 and (np.diff(costs) > -1e-3).all()


def test_slot_errors_push_a_candidate_down():
    bundle = tiny.bundle("sclstm", constraint="none", decode="sample", top_k=0, max_length=34)

    def errors(rerank):
        (ranked,) = best_sentences(
            bundle.networks, bundle.codec, meanings(1), replace(bundle.decoding, rerank=rerank)
        )
        return [bundle.codec.slot_errors(meanings(1)[0], ids).categorical for ids in ranked]

    assert errors("categorical") == sorted(errors("none")) != errors("none")


def test_a_second_search_rescues_an_act_whose_every_candidate_rambles():
    bundle = tiny.bundle("sclstm", beam=4, candidates=4, max_length=34)
    network, (meaning,) = bundle.networks[0], meanings(1)
    with torch.no_grad():  # a model that likes ending and ten words, and owed tokens a little less
        network.output.weight.zero_(), network.output.bias.fill_(-20)
        words = [token for token in range(2, 99) if token not in bundle.codec.restricted][:10]
        network.output.bias[words], network.output.bias[EOS] = 0, 1
        network.output.bias[list(dict(meaning.owed))] = -1

    def lengths(rerank):
        options = replace(bundle.decoding, rerank=rerank)
        return [len(ids) for ids in best_sentences(bundle.networks, bundle.codec, [meaning], options)[0]]

    assert min(lengths("categorical")) == 33
    assert lengths("all")[0] == sum(dict(meaning.owed).values())


def test_the_second_search_owes_a_keyword_for_each_yes_no_slot():
    rows = [("inform(name=x;dogsallowed=yes)", "x takes a dog"), ("inform(name=x)", "x has wifi")] * 2
    examples = [Example(parse_act(act, "hotel"), text) for act, text in rows]
    codec = Codec.fit(examples, "benchmark")
    torch.manual_seed(0)
    bundle = Bundle.fresh(
        family_of("sclstm"), ["sclstm"], codec, ActArchitecture(4), ActDecoding(beam=2, candidates=2)
    )
    bundle.networks[0].output.bias.data[[EOS, codec.vocabulary.lookup("dog")]] = torch.tensor([5.0, -2.0])
    meaning = codec.meaning(examples[0].act)
    (first,) = propose(bundle.networks, codec, [meaning], bundle.decoding)
    assert all(codec.slot_errors(meaning, hypothesis.tokens).total for hypothesis in first)
    best = best_sentences(bundle.networks, codec, [meaning], bundle.decoding)[0][0]
    assert codec.slot_errors(meaning, best).total == 0
