"""Other people's steps against their plain loops. Those from packages are skipped without them.

The two largest take many seconds to compile, and run only with RNNLG_ALL_STEPS=1.
"""

import os
from dataclasses import replace

import pytest
import torch

from bench.steps import imported
from bench.steps.catalogue import STEPS
from bench.steps.problem import TOLERANCE, Problem, Sizes, built, compare, randn
from rnnlg_cuda import nn, ops
from tests.support.scan import SWEEP

SIZES = Sizes(T=6, B=5, H=16)
LARGEST = ("world_model", "speech_decoder")
REFUSED = {"mass_conserving_lstm": "mixes the rows", "light_gru": "drop_mask_cnt"}


def gated(sizes):
    T, B, H = sizes
    return Problem(torch.nn.GRUCell(H, H), randn(T, B, H), randn(B, H), returns_output=False)


def needs(name):
    """No extra of ours brings these packages, so this skip does not ask for one."""
    if not STEPS[name].is_installed:
        pytest.skip(f"needs {STEPS[name].source}")


@pytest.mark.parametrize("name", STEPS)
def test_a_step_fuses_and_agrees_with_its_loop(name):
    needs(name)
    if name in LARGEST and not os.environ.get("RNNLG_ALL_STEPS"):
        pytest.skip("RNNLG_ALL_STEPS is not set")
    refusal, error = compare(STEPS[name].build, SIZES)
    assert error <= TOLERANCE
    assert REFUSED[name] in refusal if name in REFUSED else refusal is None


@pytest.mark.skipif(not SWEEP, reason="RNNLG_SWEEP is not set")
@pytest.mark.parametrize("name", [name for name in STEPS if name not in REFUSED])
def test_a_step_agrees_with_its_loop_in_triton(name, emitter):
    needs(name)
    refusal, error = compare(STEPS[name].build, Sizes(T=4, B=3, H=24))
    assert refusal is None and error <= TOLERANCE


def test_the_comparison_notices_a_wrong_gradient(monkeypatch):
    def doubled(problem):
        return replace(problem, x=2 * problem.x - problem.x.detach()).loop(), None

    monkeypatch.setattr("bench.steps.problem._scanned", doubled)
    assert compare(gated, SIZES).error == pytest.approx(1, abs=1e-3)


def test_the_comparison_notices_a_loop_in_a_kernels_place():
    def mixing(sizes):
        return replace(gated(sizes), cell=lambda x, h: x + h.mean(dim=0), weights=[])

    assert "mixes the rows" in compare(mixing, SIZES).refusal


def test_the_tagging_steps_give_their_librarys_results():
    needs("crf_forward")
    for build in (imported.crf_forward, imported.crf_viterbi):
        problem = built(build, SIZES)
        crf, (emissions, real) = problem.weights, problem.x
        first, rest = crf.start_transitions + emissions[0], (emissions[1:], real[1:])
        if build is imported.crf_forward:
            _, score = nn.Scan(problem.cell)(rest, first)
            expected = crf._compute_normalizer(emissions, real)
            torch.testing.assert_close((score + crf.end_transitions).logsumexp(dim=1), expected)
            continue
        came_from, (_, score) = nn.Scan(problem.cell)(rest, (problem.state[0], first))
        for row, tags in enumerate(crf.decode(emissions, real)):
            assert tags[-1] == (score + crf.end_transitions)[row].argmax()
            assert tags[:-1] == [came_from[t, row, tag] for t, tag in enumerate(tags[1:])]


def test_the_spiking_example_learns_its_task():
    needs("snntorch_leaky")
    from examples.spiking_network import train

    with ops.use_backend("fused"):
        _, accuracy = train()
    assert accuracy > 0.9
