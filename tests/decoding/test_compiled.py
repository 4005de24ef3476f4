"""People's own steps in the compiled search: what compiles, what does not, and that neither shows."""

import copy
import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from bench.measure import threads
from rnnlg_cuda import cells, freeze, nn, ops
from rnnlg_cuda.decoding import SlotComplete, beam_search, explain, sample
from rnnlg_cuda.decoding.program import Program
from rnnlg_cuda.kernels.cpu import frozen
from tests.support.searching import as_one_kernel, assert_paths_agree, assert_same, plainly

V, H, END = 23, 18, 1
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def parts(seed=0, V=V, H=H):
    torch.manual_seed(seed)
    model = torch.nn.ModuleList([torch.nn.Embedding(V + 1, H), torch.nn.GRUCell(H, H), torch.nn.Linear(H, V)])
    model[2].weight.data *= 6
    return model


def closure(model):
    embedding, cell, output = model

    def step(tokens, state):
        h = cell(embedding(tokens), state[0])
        return output(h), (h,)

    return step


def start_of(B, H=H):
    return (torch.randn(B, H, generator=torch.Generator().manual_seed(0)),)


def beam(step, state, **options):
    return beam_search(step, state, **{"start": V, "end": END, "beam": 4, "max_length": 9} | options)


def draws(step, state, **options):
    seeds = range(len((*state, *options.get("context", ()))[0]))
    return sample(
        step, state, **{"start": V, "end": END, "seeds": seeds, "draws": 3, "max_length": 9} | options
    )


def counting_programs():
    return mock.patch.object(Program, "__init__", autospec=True, side_effect=Program.__init__)


def test_fresh_closures_other_models_new_weights_and_other_batches_compile_once():
    assert "One kernel" in explain(closure(parts()), start_of(2))
    with counting_programs() as compiling:
        for seed, B in (1, 1), (2, 29), (3, 5):
            model = parts(seed)
            before = assert_paths_agree(partial(beam, closure(model), start_of(B)))
            model[1].weight_hh.data.mul_(-2)
            assert assert_paths_agree(partial(beam, closure(model), start_of(B))) != before
            assert_paths_agree(partial(draws, closure(model), start_of(B), top_p=0.8))
    assert compiling.call_count == 0


def test_it_keeps_no_model_alive():
    model = freeze(parts(), "int8")
    beam(closure(model), start_of(2))
    alive = weakref.ref(model[2].weight)
    del model
    assert alive() is None


@pytest.mark.parametrize("search", [beam, draws])
def test_an_inputs_bits_depend_on_neither_the_batch_nor_the_threads(search):
    model, state = parts(V=2100, H=64), start_of(12, 64)
    with as_one_kernel(), threads(3):
        together = search(closure(model), state, start=0, max_length=20)
    for row, count in (0, 1), (7, 2), (11, 3):
        with as_one_kernel(), threads(count):
            own = {"seeds": [row]} if search is draws else {}
            assert search(closure(model), (state[0][[row]],), start=0, max_length=20, **own) == [
                together[row]
            ]


def test_more_tokens_than_a_table_of_products_holds():
    torch.manual_seed(0)
    table, output = torch.randn(3000, 4), torch.nn.Linear(4, 3000)

    def step(tokens, state, bias):  # it has no state
        return output(table[tokens]) + bias, state

    with as_one_kernel(), threads(1):
        found = draws(step, (), context=(torch.zeros(30, 1),), end=None, max_length=40)
    log_p = output(table).log_softmax(dim=1)
    for tokens, total, _ in (h for hypotheses in found for h in hypotheses):
        assert total == pytest.approx(log_p[[V, *tokens[:-1]], list(tokens)].sum().item(), abs=1e-3)


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.output = torch.nn.Embedding(V + 1, H), torch.nn.Linear(H, V)
        self.decoder, self.layer = (
            nn.AttentionDecoder(H, H, 7, 5, cell="gru"),
            nn.LSTM(H, H, batch_first=True),
        )
        self.scan, self.acts = nn.Scan(cells.LayerNormLSTM(H, H)), nn.SCLSTMCell(H, H, 3)

    def step(self, tokens, state, sources, lengths):
        h, layer_h, layer_c, scan_h, scan_c, *acts = state
        y, h, _ = self.decoder(self.embedding(tokens)[None], sources, source_lengths=lengths, state=h)
        y, (layer_h, layer_c) = self.layer(y[0][:, None], (layer_h[None], layer_c[None]))
        y, scanned = self.scan(y.transpose(0, 1), (scan_h, scan_c))
        acts = self.acts(y[0], acts)
        return 6 * self.output(acts[0]), (h, layer_h[0], layer_c[0], *scanned, *acts)


def test_our_own_modules_compile_frozen_or_not_at_any_length_of_the_sources():
    torch.manual_seed(0)
    model = Everything().eval()

    def search(S):
        random = torch.Generator().manual_seed(S)
        context = torch.randn(3, S, 7, generator=random), torch.tensor([S, 1, 2])
        return beam(model.step, (*start_of(3) * 7, torch.eye(3)), context=context, max_length=5)

    exact = assert_paths_agree(partial(search, 4))
    with counting_programs() as compiling:
        assert_paths_agree(partial(search, 11))
    assert compiling.call_count == 0
    freeze(model)
    assert_paths_agree(partial(search, 4))
    freeze(model, "int8")
    with as_one_kernel():
        errors = [abs(ours[0].score - theirs[0].score) for ours, theirs in zip(search(4), exact, strict=True)]
    assert 1e-5 < np.median(errors) < 0.1


@pytest.mark.parametrize("weights", ["float32", "bfloat16", "int8"])
def test_frozen_weights_are_packed_once_and_follow_every_write(weights):
    model, state = freeze(parts(), weights), start_of(3)
    with as_one_kernel(), mock.patch.object(frozen, "pack", side_effect=frozen.pack) as pack:
        before = beam(closure(model), state)
        assert beam(closure(model), state) == before and pack.call_count == 3
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert beam(closure(twin), state) == before
        model[2].weight.data[END] += 1
        after = beam(closure(model), state)
        held = model.state_dict()  # noqa: F841
        assert before != after == beam(closure(freeze(copy.deepcopy(model), weights)), state)
        assert beam(closure(model), state) == after
        thawed = beam(closure(freeze(model, None)), state)
        assert (thawed == after) == (weights == "float32")


def test_only_the_frozen_part_of_a_model_is_narrow():
    model, state = parts(), start_of(3)
    freeze(model[1], "int8")
    assert_paths_agree(partial(beam, closure(model), state), 2e-3)


def test_attention_with_a_convolution_over_its_last_weights():
    (embedding, cell, output), location = parts(), torch.nn.Conv1d(1, 4, 3, padding=1)

    def step(tokens, state, sources):
        h = cell(embedding(tokens), state[0])
        weights = (location(state[1][:, None]).sum(dim=1) + (sources * h[:, None]).sum(dim=2)).softmax(dim=1)
        return output(h + (weights[:, None] @ sources)[:, 0]), (h, weights)

    assert_paths_agree(partial(beam, step, (*start_of(2), torch.eye(2, 5)), context=(torch.randn(2, 5, H),)))


def variation(change):
    inner = closure(parts())

    def step(tokens, state, *context):
        logits, new = inner(tokens, state)
        return change(logits, tokens, *context), new

    return step


SEEN = []
UNCOMPILED = {
    "changes": lambda logits, tokens, _: SEEN.append(1) or logits,
    "random numbers": lambda logits, tokens, _: logits + 1e-9 * torch.rand_like(logits),
    "branches": lambda logits, tokens, _: logits if (tokens > 3).all() else 2 * logits,
    "row": lambda logits, tokens, _: logits - logits.mean(dim=0),
    "their number": lambda logits, tokens, _: logits / len(tokens),
    "counts its hypotheses": lambda logits, tokens, _: logits if len(tokens) > 100 else 2 * logits,
    "depends on the others": lambda logits, tokens, bias: logits * bias.max(),
    "on the others": lambda logits, tokens, bias: logits * bias.flip(0),
}


@pytest.mark.parametrize("reason", UNCOMPILED)
def test_what_cannot_be_compiled_is_quietly_the_plain_search(reason):
    step, state, context = variation(UNCOMPILED[reason]), start_of(3), (torch.tensor([[1.0], [2], [3]]),)
    with ops.use_backend("fused"):
        found = beam(step, state, context=context)
    with plainly():
        assert_same(found, beam(step, state, context=context))
    said = explain(step, state, context=context)
    assert said.startswith("The plain search, because") and reason in said


def test_a_refusal_costs_one_trace_and_spares_other_steps_of_the_same_code():
    state, context = start_of(3), (torch.ones(3, 1),)
    beam(variation(UNCOMPILED["changes"]), state, context=context)
    with mock.patch("rnnlg_cuda.scan.frontend.dynamo.capture", side_effect=AssertionError):
        beam(variation(UNCOMPILED["changes"]), state, context=context)
    assert_paths_agree(partial(beam, variation(lambda logits, *_: logits), state, context=context))


def test_a_subclass_of_our_constraint_is_heard():
    class Strict(SlotComplete):
        def banned(self, state, room):
            return super().banned(state, room) | (torch.arange(V) > 4)

    step, constraint = closure(parts()), Strict([{}, {}], [], V, END)
    assert all(max(h.tokens) <= 4 for found in beam(step, start_of(2), constraint=constraint) for h in found)
    assert "constraint is written in Python" in explain(step, start_of(2), constraint=constraint)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"start": V + 1}, IndexError),
        ({"start": -1}, IndexError),
        ({"end": V}, ValueError),
        ({"constraint": SlotComplete([{}, {}], [], V - 1, END)}, (RuntimeError, ValueError)),
    ],
)
def test_mistakes_raise_as_in_the_plain_search(options, error):
    with pytest.raises(error):
        beam(closure(parts()), start_of(2), **options)


def test_threads_may_search_at_once():
    searches = [
        partial(draws, closure(freeze(parts(seed))), start_of(4), max_length=300) for seed in range(6)
    ]
    with as_one_kernel(), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda search: search(), searches)) == [search() for search in searches]


def test_ctrl_c_stops_a_search_that_would_not_end(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    model = parts()
    model[2].bias.data[END] = -torch.inf
    expected = beam(closure(model), start_of(2), end=2)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with as_one_kernel(), pytest.raises(KeyboardInterrupt):
        beam(closure(model), start_of(2), max_length=10**12)
    assert beam(closure(model), start_of(2), end=2) == expected


@pytest.mark.parametrize("search", [beam, draws])
def test_a_step_that_edits_its_tokens_does_not_edit_the_sentences(search):
    inner = closure(parts())

    def in_place(tokens, state):
        return inner(tokens.clamp_(max=5), state)

    with plainly():
        expected = search(lambda tokens, state: inner(tokens.clamp(max=5), state), start_of(2))
        assert search(in_place, start_of(2)) == expected
    assert any(token > 5 for row in expected for found in row for token in found.tokens)


def test_the_plain_search_steps_each_input_once_at_first_and_keeps_its_draws_together():
    inner, rows = closure(parts()), []
    with plainly():
        found = draws(
            lambda tokens, state: rows.append(len(tokens)) or inner(tokens, state), start_of(2), max_length=99
        )
    assert rows[0] == 2 and set(rows[1:]) == {6, 3} and len({len(h.tokens) for h in found[0]}) > 1
