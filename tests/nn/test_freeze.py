"""`rnnlg_cuda.freeze`, as a user sees it. tests/kernels/cpu/test_narrow.py checks the arithmetic."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence

from rnnlg_cuda import freeze, fuse, nn, ops, unfuse
from rnnlg_cuda.ops import frozen
from tests.support.parity import assert_close
from tests.support.writes import WRITES

pytestmark = pytest.mark.filterwarnings("ignore:writes to some weights")

# How to make each module, and how to call it on x (T,B,5) for one tensor.
MODULES = {
    "LSTM": (lambda: torch.nn.LSTM(5, 20), lambda m, x: m(x)[0]),
    "deep GRU": (lambda: torch.nn.GRU(5, 20, 2, batch_first=True, bidirectional=True), lambda m, x: m(x)[0]),
    "RNN with no bias": (lambda: torch.nn.RNN(5, 20, 2, bias=False), lambda m, x: m(x)[1]),
    "ragged": (lambda: nn.LSTM(5, 20, 2, bidirectional=True), lambda m, x: m(x, lengths=[4, 1, 0])[0]),
    "packed": (lambda: torch.nn.GRU(5, 20), lambda m, x: m(pack_padded_sequence(x, [4, 2, 1]))[0].data),
    "LSTMCell": (lambda: torch.nn.LSTMCell(5, 20), lambda m, x: m(x[1], m(x[0]))[1]),
    "GRUCell": (lambda: torch.nn.GRUCell(5, 20), lambda m, x: m(x[1, 0], m(x[0, 0]))),
    "RNNCell": (lambda: torch.nn.RNNCell(5, 20), lambda m, x: m(x[1], m(x[0]))),
    "SCLSTM": (lambda: nn.SCLSTM(5, 20, 5), lambda m, x: m(x, x[0].relu())[0]),
    "SCLSTMCell": (lambda: nn.SCLSTMCell(5, 5, 5), lambda m, x: m(x[0], tuple(x[1:]))[0]),
    "decoder": (lambda: nn.AttentionDecoder(5, 20, 5, 6, "gru"), lambda m, x: m(x, x.transpose(0, 1))[0]),
}


class Case:
    def __init__(self, name):
        torch.manual_seed(0)
        self.make, self._call = MODULES[name]
        self.module, self.x = self.make(), torch.randn(4, 3, 5)

    def __call__(self, module=None, x=None):
        return self._call(self.module if module is None else module, self.x if x is None else x)


@pytest.fixture(params=MODULES)
def case(request):
    return Case(request.param)


@pytest.mark.parametrize(
    ("weights", "least", "most"), [("float32", 0, 1e-6), ("bfloat16", 1e-4, 1e-2), ("int8", 1e-4, 3e-2)]
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_it_uses_the_weights_asked_for_and_packs_them_once(case, weights, least, most, mode):
    expected, saved = case().detach(), copy.deepcopy(case.module.state_dict())
    assert freeze(case.module, weights) is case.module
    with mode(), mock.patch.object(frozen, "pack", side_effect=AssertionError):
        assert least <= (case() - expected).norm() / expected.norm() <= most
    torch.testing.assert_close(case.module.state_dict(), saved, rtol=0, atol=0)


def test_it_refuses_to_train_until_it_is_thawed(case):
    freeze(case.module)
    with pytest.raises(RuntimeError, match="frozen"):
        case().sum().backward()
    with pytest.raises(RuntimeError, match="frozen"):
        case(case.module.requires_grad_(False), case.x.clone().requires_grad_()).sum().backward()
    with pytest.raises(RuntimeError, match="frozen"):
        case(case.module.train())
    case(freeze(case.module, None).requires_grad_()).sum().backward()
    assert all(p.grad is not None for p in case.module.parameters())


def copied_in(module, other, view=lambda weight: weight):
    for ours, theirs in zip(module.parameters(), other.parameters(), strict=True):
        view(ours).copy_(theirs)


CHANGES = {
    "load_state_dict": lambda module, other: module.load_state_dict(other.state_dict()),
    "assigned": lambda module, other: module.load_state_dict(other.state_dict(), assign=True),
    "in place": copied_in,
    "through data": lambda module, other: copied_in(module, other, lambda weight: weight.data),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_it_follows_its_weights(case, change):
    other = freeze(case.make(), "int8")
    case(freeze(case.module, "int8"))
    CHANGES[change](case.module, other)
    assert torch.equal(case(), case(other))


def afresh(case, weights):
    """The result of a new module that has the same values."""
    other = case.make()
    other.load_state_dict(case.module.state_dict())
    return case(freeze(other, weights))


@pytest.mark.parametrize("way", WRITES)
@pytest.mark.parametrize("weights", ["float32", "int8"])
@pytest.mark.parametrize("name", ["GRUCell", "decoder"])  # by the short way to a kernel, and by the general
@pytest.mark.parametrize("frozen_first", [False, True])
def test_it_follows_any_write(name, weights, way, frozen_first):
    case = Case(name)
    if frozen_first:
        freeze(case.module, weights)
    write = WRITES[way](case.module.weight_hh)
    if not frozen_first:
        freeze(case.module, weights)
    for _ in range(2):
        before = case().detach()
        write()
        assert not torch.equal(case(), before)
        assert_close(case(), afresh(case, weights), 1e-6)


@pytest.mark.parametrize("weights", ["float32", "int8"])
@torch.no_grad()
def test_views_of_its_weights_stay_views(case, weights):
    arrays = [p.detach().numpy() for p in case.module.parameters()]
    case(freeze(case.module, weights))
    for p, array in zip(case.module.parameters(), arrays, strict=True):
        p.mul_(2)
        array += 0.125
        assert p.tolist() == array.tolist()
    assert_close(case(), afresh(case, weights), 1e-6)


@torch.no_grad()
def test_modules_that_share_a_weight_all_follow_it():
    first, second = Case("LSTMCell"), Case("LSTMCell")
    second.module.weight_hh = first.module.weight_hh
    first(freeze(first.module)), second(freeze(second.module, "int8"))
    first.module.weight_hh.data[1, 1] += 1
    assert torch.equal(first(), afresh(first, "float32")) and torch.equal(second(), afresh(second, "int8"))


@pytest.mark.parametrize(("weights", "packs_while_held"), [("float32", 0), ("int8", 2)])
@torch.no_grad()
def test_held_weights_are_not_packed_at_each_call_and_are_watched_once_let_go(weights, packs_while_held):
    case = Case("LSTM")
    held = case.module.state_dict()
    with mock.patch.object(frozen, "pack", side_effect=frozen.pack) as pack:
        case(freeze(case.module, weights)), case(), case()
        assert pack.call_count == packs_while_held
        del held
        case(), case(), case()
        assert pack.call_count == packs_while_held + 2


def test_it_says_when_narrow_weights_are_slowed_by_a_holder():
    cell = torch.nn.GRUCell(2, 2)
    _held = cell.state_dict()
    with pytest.warns(UserWarning, match="int8 copy.*state_dict"):
        freeze(cell, "int8")


def test_thawed_weights_may_grow_in_place():
    cell = freeze(freeze(torch.nn.RNNCell(2, 3)), None).requires_grad_(False)
    assert cell.weight_hh.resize_(10, 10).fill_(1).sum() == 100


@torch.inference_mode()
def test_one_made_in_inference_mode_follows_load_state_dict():
    case = Case("LSTM")
    other = freeze(case.make())
    freeze(case.module).load_state_dict(other.state_dict())
    assert torch.equal(case(), case(other))


def test_copies_and_pickles_are_frozen_too(case):
    expected = case(freeze(case.module, "int8"))
    for twin in (copy.deepcopy(case.module), pickle.loads(pickle.dumps(case.module))):
        assert torch.equal(case(twin), expected)


def test_threads_may_share_it_even_while_it_is_packed_again(case):
    freeze(case.module, "int8")
    inputs = torch.randn(24, *case.x.shape)
    expected = [case(x=x) for x in inputs]
    case.module.load_state_dict(case.module.state_dict())
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(lambda x: case(x=x), inputs), expected))


@torch.no_grad()
def test_where_the_kernels_do_not_run_its_own_weights_are_used(case):
    expected = case()
    freeze(case.module, "int8")
    with ops.use_backend("eager"):
        assert_close(case(), expected)
    assert_close(case(case.module.double(), case.x.double()), expected)


@pytest.mark.parametrize(("weights", "tolerance"), [("float32", 1e-6), ("int8", 3e-2)])
@torch.no_grad()
def test_a_parametrized_weight_is_followed_and_not_packed_at_each_call(weights, tolerance):
    case = Case("LSTM")
    case(freeze(parametrizations.weight_norm(case.module, "weight_hh_l0"), weights))
    with mock.patch.object(frozen, "pack", side_effect=AssertionError):
        case()
    case.module.parametrizations.weight_hh_l0.original0.data.mul_(3)
    assert_close(case(), case(freeze(copy.deepcopy(case.module), None)), tolerance)


def test_unknown_weights_are_refused_before_anything_changes():
    with pytest.raises(ValueError, match="float32, bfloat16, int8"):
        freeze(module := torch.nn.GRU(2, 2), "int4")
    assert type(module) is torch.nn.GRU and module.training


class Subclass(torch.nn.LSTM):
    pass


@pytest.mark.parametrize("convert", [fuse, freeze])
def test_finding_nothing_to_convert_is_said(convert):
    with pytest.warns(UserWarning, match=f"{convert.__name__} found nothing to convert in this Linear.*Scan"):
        convert(torch.nn.Linear(2, 2))
    with pytest.warns(UserWarning, match=r"subclasses .*\(Subclass\)"):
        convert(torch.nn.Sequential(Subclass(2, 2)))


@pytest.mark.filterwarnings("error")
def test_converting_twice_thawing_and_our_own_modules_are_quiet():
    freeze(freeze(fuse(fuse(torch.nn.GRU(2, 2)))))
    freeze(fuse(nn.SCLSTM(2, 2, 2)))
    unfuse(freeze(torch.nn.Linear(2, 2), None))
