"""The search as one launch on a GPU: on the host, under the sanitizers, and through NVRTC."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from bench.kernels import gpu_resources
from rnnlg_cuda import BackendError, ops
from rnnlg_cuda.decoding import SlotComplete, beam_search, explain, sample, stream
from rnnlg_cuda.decoding.facts import FORBIDDEN, Automaton, FactComplete
from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.cuda.search import STATIC_SHARED
from tests.support import backends, card, emulation
from tests.support.searching import as_one_kernel, assert_same, plainly

V, H, END = 531, 7, 1
ON_A_CARD = ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)]


class Decoder(torch.nn.Module):
    """It has a table by token, a context of any length, an integer in its state and logits in two parts."""

    def __init__(self, V=V, H=H):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.cell = torch.nn.Embedding(V + 1, H), torch.nn.GRUCell(H, H)
        self.first, self.rest = torch.nn.Linear(H, 6), torch.nn.Linear(H, V - 6)
        self.first.bias.data += 7
        for layer in self.first, self.rest:
            layer.weight.data *= 6

    def forward(self, tokens, state, sources):
        h, count = state
        weights = (sources * h[:, None]).sum(2).softmax(1)
        h = self.cell(self.embedding(tokens), h + (weights[:, :, None] * sources).sum(1))
        return (self.first(h) - 0.1 * count[:, None], self.rest(h)), (h, count + 1)


def arguments(device="cpu", V=V, H=H):
    model, random = Decoder(V, H).to(device), torch.Generator().manual_seed(1)
    h, sources = (torch.randn(2, *shape, generator=random).to(device) for shape in ((H,), (5, H)))
    options = {"start": V, "end": END, "max_length": 6, "context": (sources,)}
    return (model, (h, torch.arange(2, device=device))), options


def searches(device="cpu"):
    given, options = arguments(device)
    return (
        partial(beam_search, *given, **options, beam=3),
        partial(sample, *given, **options, seeds=[1, 2], draws=2, distinct=False),
    )


def slots():
    return SlotComplete([{3: 2, 520: 1}, {}], [3, 4, 520], V, END)


def facts():
    """Token 2 pays a fact, and 0 is forbidden after it."""
    columns = np.zeros(V, int)
    columns[[2, 0]] = 1, 2
    automaton = Automaton(columns, np.array([[0, 1, 0], [0, 1, 2], [0, 1, 0]]), np.arange(3))
    return FactComplete(slots(), automaton, [[0, 3, FORBIDDEN]] * 2, [1, 3])


@pytest.mark.parametrize(("tokens", "readings"), [(V - 1, 3), (V, 2)])
def test_tables_too_short_for_the_kernel_are_refused(tokens, readings):
    automaton = Automaton(np.zeros(tokens, int), np.zeros((3, 1), int), np.arange(3))
    with pytest.raises(ValueError, match="a column for each token"):
        FactComplete(slots(), automaton, [[0] * readings] * 2, [0, 0])


def assert_agrees(search, **options):
    with as_one_kernel():
        found = search(**options)
    with plainly(), ops.use_backend("eager"):
        assert_same(found, search(**options))
    assert all(found)


@pytest.mark.parametrize("name", ON_A_CARD)
def test_it_finds_what_the_plain_search_does(name):
    with backends.activate(name) as backend:
        beam, draws = searches(backend.device)
        for options in {}, {"beam": 1}, {"candidates": 7, "normalise": False}, {"max_length": 1}:
            assert_agrees(beam, **options)
        for options in {"end": None}, {"top_k": 9, "temperature": 3.0}, {"top_p": 0.9, "temperature": 2.0}:
            assert_agrees(draws, **options)
        for constraint in slots(), facts():
            assert_agrees(beam, constraint=constraint)
            assert_agrees(draws, constraint=constraint)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_sanitizers_find_nothing(sanitizer):
    """With too little shared memory for all the weights."""
    with backends.activate("emulated", sanitizer=sanitizer, shared_limit=24_000):
        beam, draws = searches()
        assert_agrees(beam, constraint=facts(), max_length=4)
        assert_agrees(draws, constraint=facts(), max_length=4, draws=1, top_k=3, top_p=0.9)


@pytest.mark.parametrize("name", ON_A_CARD)
def test_a_stream_goes_on_with_the_state_and_the_debts(name):
    def chunks():
        return list(stream(*given, **options, seeds=[1, 2], chunk=3, constraint=facts()))

    with backends.activate(name) as backend:
        given, options = arguments(backend.device)
        with as_one_kernel():
            found = chunks()
        with plainly(), ops.use_backend("eager"):
            expected = chunks()
    assert [chunk[:2] for chunk in found] == [chunk[:2] for chunk in expected] and len(found) == 2
    torch.testing.assert_close([chunk[2:] for chunk in found], [chunk[2:] for chunk in expected])


def test_a_fault_or_a_nan_is_raised_as_by_the_plain_search():
    with backends.activate("emulated"):
        for search in searches():
            with pytest.raises(IndexError):
                search(start=V + 1)
            with pytest.raises(FloatingPointError):
                search(context=(torch.full((2, 5, H), torch.nan),))


def test_large_weights_are_left_to_the_plain_search():
    given, options = arguments()
    for shared, told in (emulation.H100_SHARED, "One kernel"), (12_000, "do not fit"):
        with backends.activate("emulated", shared_limit=shared):
            assert told in explain(*given, context=options["context"])


def test_it_is_checked_once_and_set_aside_if_wrong(tmp_path):
    beam, draws = searches()
    with (
        card.new_card(tmp_path / "sound"),
        mock.patch.object(launch, "submit", wraps=launch.submit) as submit,
    ):
        for search in beam, beam, draws, draws:
            assert_agrees(search, constraint=facts())
    assert sum(call.args[0].name == "search" for call in submit.call_args_list) == 2 + 4
    with card.new_card(tmp_path / "faulty"), emulation.planted("= total;", "= total * 1.1f;"):
        with pytest.warns(RuntimeWarning, match="disagrees"):
            found = draws()
        with ops.use_backend("fused"), pytest.raises(BackendError, match="disagrees"):
            draws()
    with ops.use_backend("eager"):
        assert_same(found, draws())


@pytest.mark.parametrize(("which", "arch"), [(0, 90), (1, 75)], ids=["beam", "sampling"])
def test_nothing_spills(which, arch):
    pytest.importorskip("cupy", reason="needs CuPy (the gpu-checks extra)")
    with backends.activate("emulated"), mock.patch.object(launch, "submit", wraps=launch.submit) as submit:
        searches()[which](max_length=1)
    kernel = submit.call_args.args[0]
    found = gpu_resources.resources(kernel, arch)
    assert found.spilled == 0 and found.shared - kernel.shared <= STATIC_SHARED
