"""A watch ends at every write, and at no ordinary read. It rests on private names of torch's."""

import copy
import io

import pytest
import torch

from rnnlg_cuda.ops.watching import readable, watch
from tests.support.writes import WRITES


@pytest.fixture
def weight():
    return torch.nn.Parameter(torch.randn(24, 20))


@pytest.mark.parametrize("way", WRITES)
@pytest.mark.parametrize("watched_before", [False, True])
def test_no_watch_outlasts_a_write(weight, way, watched_before):
    watches = [watch(weight)] if watched_before else []
    write = WRITES[way](weight)
    watches.append(watch(weight))
    before = weight.tolist()
    write()
    assert weight.tolist() != before
    assert not any(found.holds(weight) for found in watches if found)


def test_watching_again_does_not_hide_a_write_from_an_earlier_watch(weight):
    first = watch(weight)
    weight.data[1, 1] += 1
    assert watch(weight).holds(weight) and not first.holds(weight)


def test_reads_leave_it_alone(weight):
    found = watch(weight)
    kept = weight.detach(), weight.T, copy.deepcopy(weight), torch.ones(20) @ weight.T, weight[[0, 1]]
    assert readable(kept[1]).data_ptr() and torch.equal(readable(kept[1][2:]), weight.T[2:])
    assert found.holds(weight) and watch(weight) is found and not found.holds(kept[2])


def test_it_never_moves_the_memory(weight):
    address, found = weight.data_ptr(), watch(weight)
    weight.data.add_(1)
    assert weight.data_ptr() == address and not found.holds(weight)


def test_a_tensor_is_watched_once_the_others_let_go(weight):
    view, loss = weight.detach().numpy(), weight.square().sum()
    assert watch(weight) is None
    del view
    assert watch(weight) is None
    loss.backward()
    with torch.inference_mode():
        assert watch(weight).holds(weight)


def test_a_loaded_tensor_is_watched(weight):
    torch.save(weight, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert watch(loaded).holds(loaded)


@torch.inference_mode()
def test_an_inference_tensor_is_watched():
    found = watch(tensor := torch.zeros(24, 20))
    assert found.holds(tensor)
    tensor[1, 1] = 1
    assert not found.holds(tensor)


def test_a_dropped_watch_leaves_the_storage_free_to_grow(weight):
    watch(weight)
    weight.requires_grad_(False).resize_(100, 20).fill_(1)
    assert weight.sum() == 2000


@pytest.mark.parametrize("tensor", [torch.ones(0), torch.ones(2, device="meta"), torch.eye(2).to_sparse()])
def test_a_tensor_with_no_plain_memory_is_not_watched(tensor):
    assert watch(tensor) is None
