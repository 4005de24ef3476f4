"""Offsets past 2³¹ floats. Only each tensor's last row is ever touched, so the rest takes no memory."""

import math

import pytest
import torch

from rnnlg_cuda import nn, ops
from tests.support.parity import assert_close

ROWS, WIDTH = 2**15 + 2, 2**16


@pytest.fixture
def huge():
    try:
        tensor = torch.empty(ROWS, WIDTH)
    except RuntimeError:
        pytest.skip("the system will not promise 9 GB")
    tensor[-1] = torch.randn(WIDTH) / 256
    with ops.use_backend("fused"), torch.no_grad():
        yield tensor


def only_last(value, others):
    return torch.tensor([others] * (ROWS - 1) + [value])


def test_recurrence(huge):
    layer = nn.GRU(WIDTH, 2)
    assert torch.equal(layer(huge[None], lengths=only_last(1, 0))[0][0, -1], layer(huge[-1:])[0][0])


def test_beam_topk(huge):
    _, parents, tokens = ops.beam_topk(huge[None], only_last(0.0, -math.inf)[None], 1)
    assert (parents.item(), tokens.item()) == (ROWS - 1, huge[-1].argmax().item())


def test_output_loss(huge):
    weight = torch.randn(3, WIDTH)
    assert_close(
        ops.output_loss(huge, weight, None, only_last(2, -1))[-1], -(weight @ huge[-1]).log_softmax(0)[2]
    )


def test_attention(huge):
    keys, query, v = huge.view(ROWS, 256, 256), torch.zeros(ROWS, 1, 256), torch.randn(256)
    weights = ops.additive_attention(query, keys, v, keys, only_last(256, 0))[1]
    assert_close(weights[-1, 0], (keys[-1].tanh() @ v).softmax(0), floor=0)
