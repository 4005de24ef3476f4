"""Frozen weights: the products against the reference's rounding, and each layer against its reference."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.measure import threads
from rnnlg_cuda.ops.frozen import Frozen
from rnnlg_cuda.ops.linear import linear
from rnnlg_cuda.reference import narrow
from tests.support import parity, problems

SIZES = st.integers(1, 8) | st.integers(1, 210), st.integers(1, 150), st.integers(1, 300)


@torch.no_grad()
def product(x, weight, bias, weights):
    return linear(x, weight, bias, Frozen(weights))


def operands(N, H, V):
    torch.manual_seed(N)
    given = torch.randn(N, H) + torch.randn(N, 1), torch.randn(V, H) * torch.rand(V, 1), torch.randn(V)
    return given, [tensor.double().numpy() for tensor in given]


def share_equal(found, expected):
    return np.mean(np.abs(found.numpy() - expected) <= 2e-5 * np.abs(expected).max())


@given(*SIZES)
def test_float32_is_exact_and_gives_a_row_the_same_bits_in_any_batch(N, H, V):
    given, (x, weight, bias) = operands(N, H, V)
    found = product(*given, "float32")
    parity.assert_close(found, x @ weight.T + bias, 1e-6)
    assert torch.equal(product(given[0][-1:], *given[1:], "float32"), found[-1:])


@given(*SIZES)
def test_int8_rounds_as_the_reference_does(N, H, V):
    given, (x, weight, bias) = operands(N, H, V)
    expected = narrow.int8_activations(x) @ narrow.int8_weights(weight).T + bias
    # float32 may settle a near tie the other way, which changes a row or a column.
    assert share_equal(product(*given, "int8"), expected) >= 0.95


@given(*SIZES)
def test_bfloat16_rounds_as_the_reference_does(N, H, V):
    given, (x, weight, bias) = operands(N, H, V)
    found = product(*given, "bfloat16")
    either = (share_equal(found, left @ narrow.bfloat16(weight).T + bias) for left in (x, narrow.bfloat16(x)))
    assert max(either) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_int8_sums_do_not_saturate(sign):
    found = product(torch.ones(7, 4096), torch.full((33, 4096), float(sign)), torch.zeros(33), "int8")
    parity.assert_close(found, np.full((7, 33), sign * 4096.0))


@pytest.mark.parametrize("weights", ["bfloat16", "int8"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_value_spoils_its_own_row_or_column_only(weights, bad):
    (x, weight, bias), _ = operands(5, 19, 40)
    x[2, 18], weight[33, 0], x[4] = bad, bad, 0
    expected = (torch.arange(5)[:, None] == 2) | (torch.arange(40) == 33)
    assert torch.equal(~product(x, weight, bias, weights).isfinite(), expected)


LAYERS = {
    "lstm": lambda: problems.recurrence("lstm", T=9, B=23, I=19, H=33, reverse=True),
    "gru by units": lambda: problems.recurrence("gru", T=3, B=2, I=450, H=430, without=("lengths",)),
    "rnn": lambda: problems.recurrence("rnn_relu", T=3, B=150, I=7, H=20),
    "sclstm": lambda: problems.sclstm(T=9, B=21, I=20, H=37, D=45, live=7),
    "lstm decoder": lambda: problems.attention_decoder("lstm", T=3, B=7, I=9, H=35, S=18, A=21, E=17),
    "gru decoder": lambda: problems.attention_decoder(
        "gru", T=3, B=1, I=90, H=240, S=3, A=130, E=450, without=("lengths", "source_lengths")
    ),
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("weights", "least", "most"), [("float32", 0, 5e-6), ("bfloat16", 1e-4, 6e-3), ("int8", 1e-3, 3e-2)]
)
@pytest.mark.parametrize("name", LAYERS)
def test_a_frozen_layer_is_as_near_the_reference_as_its_weights_allow(name, weights, least, most, count):
    problem = LAYERS[name]()
    inputs, options = parity.arguments(problem, parity.tensors(problem, frozen=problem.inputs))
    with threads(count):
        found = parity.fused_op(problem.operation)(inputs, options, Frozen(weights)).y
    expected = problem.reference()[0]["y"]
    assert least <= np.linalg.norm(found.numpy() - expected) / np.linalg.norm(expected) <= most
