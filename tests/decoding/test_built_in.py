"""The project's own models and constraints in the compiled search."""

import math
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.measure import threads
from rnnlg_cuda import Generator, freeze
from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.tokens import TokenGenerator
from rnnlg_cuda.decoding import SlotComplete, beam_search, pure, sample
from rnnlg_cuda.decoding.mutual_information import AntiLanguageModel
from rnnlg_cuda.decoding.program import Program
from rnnlg_cuda.families.acts.encdec import EncoderDecoder
from rnnlg_cuda.families.acts.options import ActArchitecture
from rnnlg_cuda.families.acts.sclstm import ScLstm
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.families.seq2seq.options import Seq2seqArchitecture
from rnnlg_cuda.families.seq2seq.seq2seq import Seq2seq
from rnnlg_cuda.reference import beam_search as reference
from rnnlg_cuda.text import EOS, Sizes
from tests.support import tiny
from tests.support.searching import as_one_kernel, assert_paths_agree, plainly

V, H, RESTRICTED = 37, 19, [0, 2, 3]


def problem(kind, B, seed=0):
    """A network, B conditions of 0 to 5 items, and what each owes."""
    torch.manual_seed(seed)
    rng, sizes = np.random.default_rng(seed), Sizes(V, 2, 20, 5, 5)
    items = [tuple(rng.permutation(5)[: rng.integers(6)].tolist()) for _ in range(B)]
    if kind == "seq2seq":
        network, conditions = Seq2seq(sizes, Seq2seqArchitecture(H, 0, "gru")), [(ids,) for ids in items]
        network.words.data *= 8
    else:
        network = (EncoderDecoder if kind == "encdec" else ScLstm)(
            sizes, ActArchitecture(H, 0, kind == "toolkit")
        )
        conditions = [Meaning(len(ids) % 2, ids, ids, ids[::-1], (), ()) for ids in items]
        network.output.weight.data *= 8
    return network.requires_grad_(False).eval(), conditions, [{2: len(ids) % 3} for ids in items]


def search(model, owed=None, function=beam_search, **options):
    constraint = owed and SlotComplete(owed, RESTRICTED, V, EOS)
    return function(
        model.step, model.state, start=EOS, end=EOS, context=model.context, constraint=constraint, **options
    )


@pytest.mark.parametrize("kind", ["sclstm", "toolkit", "encdec", "seq2seq"])
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(3, 7), st.integers(0, 99))
def test_it_equals_the_references_search_over_the_references_model(
    kind, B, beam, candidates, max_length, seed
):
    network, conditions, owed = problem(kind, B, seed)
    with as_one_kernel():
        found = search(
            Ensemble([network], conditions), owed, beam=beam, candidates=candidates, max_length=max_length
        )
    forward = import_module(f"rnnlg_cuda.reference.models.{kind.replace('toolkit', 'sclstm')}").forward
    weights = {name: value.double().numpy() for name, value in network.state_dict().items()}

    def next_logits(condition, prefix):
        inputs = {name: tensor.numpy() for name, tensor in network.inputs([condition]).items()}
        words = np.array([EOS, *prefix])[:, None]
        batch = inputs | {"words": words, "targets": words, "lengths": np.array([len(words)])}
        return forward(weights, batch)[0]["logits"][-1, 0]

    for hypotheses, condition, debts in zip(found, conditions, owed, strict=True):
        banned = partial(
            reference.slot_complete, V=V, end=EOS, max_length=max_length, owed=debts, restricted=RESTRICTED
        )
        expected = reference.beam_search(
            partial(next_logits, condition), EOS, beam, candidates, max_length, banned
        )
        assert [h.tokens for h in hypotheses] == [tokens for tokens, _ in expected]
        assert [h.log_probability for h in hypotheses] == pytest.approx([p for _, p in expected], abs=1e-4)


@pytest.mark.parametrize("kind", ["sclstm", "encdec", "seq2seq"])
@pytest.mark.parametrize(
    ("weights", "B", "count"), [(None, 40, 3), ("float32", 1, 2), ("int8", 9, 1), ("bfloat16", 9, 2)]
)
def test_any_weights_and_threads(kind, weights, B, count):
    network, conditions, owed = problem(kind, B)

    def run():
        return search(Ensemble([network], conditions), owed, beam=5, max_length=9)

    exact = run()
    freeze(network, weights)
    if weights in (None, "float32"):
        with threads(count):
            assert_paths_agree(run)
        return
    with threads(count), as_one_kernel():
        found = run()
    errors = [abs(ours[0].score - theirs[0].score) for ours, theirs in zip(found, exact, strict=True)]
    assert 1e-5 < np.median(errors) < 0.03  # the narrow weights were used, and are the right ones


OTHERS = [
    (name, layout)
    for name, layout in tiny.VARIANTS
    if issubclass(tiny.NETWORKS[name], TokenGenerator) and tiny.NETWORKS[name].GENERATES
    if name not in ("sclstm", "encdec", "hred")
    if not layout or layout.get("layers") == 3
]


def started(name, count=1, **layout):
    bundle, ((conditions, _), _) = tiny.learner(name, **layout)
    members = [bundle.networks[0], *(tiny.learner(name, **layout)[0].networks[0] for _ in range(count - 1))]
    for scale, member in enumerate(members, 3):
        member.eval().requires_grad_(False)
        for parameter in member.parameters():
            parameter *= scale
    return Ensemble(members, conditions[:40:10] or [(1,), (1, 4), (1, 5, 3), (1, 2)], seeds=range(4))


@pytest.mark.parametrize(
    ("name", "layout"), [*OTHERS, ("lm", {"cell": "LayerNormLSTM", "layers": 1})], ids=tiny.label
)
def test_every_generator_compiles_and_gives_the_plain_result(name, layout):
    model = started(name, **layout)
    assert_paths_agree(lambda: search(model, beam=3, max_length=7))
    assert_paths_agree(lambda: search(model, function=sample, seeds=range(4), draws=2, max_length=7))


def test_an_ensemble_of_copiers():
    model = started("pointer", 2)
    assert_paths_agree(lambda: search(model, beam=3, max_length=7))


def test_mutual_information_with_sources_of_two_lengths():
    network, conditions, _ = problem("seq2seq", 4)
    model = AntiLanguageModel(Ensemble([network], conditions), Ensemble([network], [((),)] * 4), 0.4, 2)
    assert_paths_agree(lambda: search(model, beam=3, max_length=7, normalise=False))


@pytest.mark.parametrize("decode", ["beam", "sample"])
@pytest.mark.parametrize(("name", "inputs"), [("parse", ["the dog runs", "a cat"]), ("poetry", ["春", "月"])])
def test_a_familys_own_constraint_compiles(name, inputs, decode):
    bundle = tiny.learner(name)[0].freeze()
    generator = Generator(replace(bundle, decoding=replace(bundle.decoding, decode=decode, beam=3)))
    with as_one_kernel():
        found = generator.generate_n_best(inputs, 2, best_attempt=True)
    with plainly():
        assert generator.generate_n_best(inputs, 2, best_attempt=True) == found


def test_nan_in_a_weight_is_an_error():
    network, conditions, owed = problem("sclstm", 2)
    network.layer.weight_hh[0, 0] = math.nan
    with as_one_kernel(), pytest.raises(FloatingPointError):
        search(Ensemble([network], conditions), owed)


def test_a_saved_program_is_loaded_with_no_trace_and_a_damaged_one_is_made_again(monkeypatch):
    network, conditions, owed = problem("encdec", 3)
    expected, paths = search(Ensemble([network], conditions), owed, max_length=6), []
    find = pure.saved_programs._path
    monkeypatch.setattr(pure.saved_programs, "_path", lambda key: paths.append(find(key)) or paths[-1])

    def afresh():
        pure._known.cache_clear()
        with as_one_kernel():
            return search(Ensemble([network], conditions), owed, max_length=6)

    with monkeypatch.context() as patches:
        patches.setattr(Program, "__init__", lambda *_: pytest.fail("it was traced"))
        assert afresh() == expected
    whole = paths[0].read_bytes()
    paths[0].write_bytes(whole[: len(whole) // 2])
    assert afresh() == expected and paths[0].stat().st_size > len(whole) // 2


def test_it_needs_no_dynamo():
    code = (
        "import sys; from tests.decoding.test_built_in import *\n"
        "network, conditions, owed = problem('sclstm', 2)\n"
        "with as_one_kernel(): search(Ensemble([network], conditions), owed)\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
