"""Sizes on either side of the GPU kernels' tiles and limits, which small random problems do not reach."""

import math

import numpy as np
import pytest
import torch

from rnnlg_cuda import ops
from rnnlg_cuda.reference.beam_topk import beam_topk
from tests.support import backends, parity, problems

pytestmark = pytest.mark.parametrize("backend", backends.GPU_BACK_END, indirect=True)

EDGES = {
    "two tiles of sequences": lambda: problems.recurrence("gru", T=2, B=33, H=17, reverse=True),
    "a full cache of features": lambda: problems.sclstm(H=19, D=16, live=16),
    "one feature too many": lambda: problems.sclstm(H=19, D=17, live=17),
    "a wide dense act": lambda: problems.sclstm(T=2, H=19, D=257, toolkit=False),
    "more sources than a warp has lanes": lambda: problems.attention_decoder(
        S=33, without=("source_lengths",)
    ),
    "the usual decoder": lambda: problems.attention_decoder(T=2, H=80, A=80, E=80, S=10, seed=1),
    "several tiles of sources": lambda: problems.additive_attention(
        Q=1, S=130, A=130, E=5, B=1, without=("lengths",)
    ),
    "several tiles of queries": lambda: problems.additive_attention(
        Q=17, S=2, A=5, E=130, B=1, without=("lengths",)
    ),
    "several tiles of words": lambda: problems.output_loss(V=4100, H=5),
    "more steps than warps": lambda: problems.gate_cost(T=19, D=300),
}


@pytest.mark.parametrize("edge", EDGES)
def test_equals_the_reference(backend, edge):
    parity.check(EDGES[edge](), backend.device)


def test_padding_is_cleared_from_long_and_wide_inputs(backend):
    """More inputs than a block has threads, and lengths on both sides of a batch of copies."""
    problem = problems.recurrence("rnn_tanh", T=18, B=3, I=35, H=3)
    problem.inputs["lengths"] = np.array([17, 16, 3])
    problem.inputs["x"][17:] = math.nan
    parity.check(problem, backend.device)


@pytest.mark.parametrize("live", [1, 40, 300])
def test_an_act_with_no_gradient_at_any_density(backend, live):
    if backend.name == "interpreted" and live != 40:
        pytest.skip("the step kernels do the same work at every density")
    problem = problems.sclstm(T=2, H=19, D=300, live=live, without=("lengths",))
    parity.check(problem, backend.device, frozen=("d0",))


def results_and_gradients(problem, device, spoil=lambda name, seed: seed):
    given = parity.tensors(problem, device)
    results = parity.run(problem, given)
    seeds = [spoil(name, torch.ones_like(result)) for name, result in results.items()]
    return [
        *results.values(),
        *torch.autograd.grad(list(results.values()), [given[n] for n in problem.differentiable()], seeds),
    ]


@pytest.mark.parametrize(
    "operation", ["recurrence", "sclstm", "attention_decoder", "additive_attention", "output_loss"]
)
def test_nan_in_the_padding_of_incoming_gradients_changes_nothing(backend, operation):
    problem = problems.MAKERS[operation]()
    if operation == "output_loss":
        problem.inputs["targets"] = np.array([1, -1, 2, -1])
    else:
        problem.inputs["lengths"] = np.array([3, 1])

    def spoil(name, seed):
        if operation == "output_loss":
            seed[1::2] = math.nan
        elif operation == "additive_attention":
            seed[1, :, 1:] = math.nan if name == "weights" else 1
        elif seed.dim() == 3:
            seed[1:, 1] = math.nan
        return seed

    spoilt, clean = (
        results_and_gradients(problem, backend.device, spoil),
        results_and_gradients(problem, backend.device),
    )
    assert all(map(torch.equal, spoilt, clean))


@pytest.mark.parametrize("operation", ["recurrence", "sclstm", "additive_attention", "gate_cost"])
def test_lengths_out_of_range_are_clamped(backend, operation):
    problem = problems.MAKERS[operation]()
    found = []
    for lengths in ([3, 0], [2**40, -5]):
        problem.inputs["lengths"] = np.array(lengths)
        found.append(results_and_gradients(problem, backend.device))
    assert all(map(torch.equal, *found))


def test_a_target_past_the_vocabulary_gives_nan(backend):
    problem = problems.output_loss(N=3, V=5)
    problem.inputs["targets"] = np.array([4, 5, -1])
    assert parity.run(problem, parity.tensors(problem, backend.device))["losses"].isnan().tolist() == [
        False,
        True,
        False,
    ]


def test_a_nan_reaches_a_relu_layers_next_step(backend):
    problem = problems.recurrence("rnn_relu", without=("lengths", "mask"))
    problem.inputs["h0"][0, 0] = math.nan
    y = parity.run(problem, parity.tensors(problem, backend.device))["y"]
    assert y[:, 0].isnan().all() and y[:, 1].isfinite().all()


@pytest.mark.parametrize("k", [1, 32, 33, 64])
def test_beam_topk_across_pieces_and_blocks(backend, k):
    """Exact ties, a rising row (the worst case), whole pieces of -inf, and a NaN in a parent's last piece."""
    V = 4100
    logits, scores = np.zeros((2, 12, V)), np.zeros((2, 12))
    logits[:, :, [7, 2047, 2048, V - 1]] = 9
    logits[:, 1] = np.arange(V) / 4
    logits[:, 2, :4096], logits[:, 3], scores[:, 4] = -math.inf, -math.inf, -math.inf
    logits[1, 11, -1] = math.nan
    banned = np.arange(V) % 5 == np.zeros((2, 12, 1))
    given = [torch.tensor(array, dtype=torch.float32, device=backend.device) for array in (logits, scores)]
    found = ops.beam_topk(*given, k, torch.tensor(banned, device=backend.device))
    for ours, theirs in zip(found, beam_topk(logits, scores, k, banned), strict=True):
        np.testing.assert_allclose(ours.cpu(), theirs, atol=1e-5)
