"""The reference's manual backward passes, against central differences."""

import numpy as np
import pytest
from hypothesis import given, settings

from tests.support import problems
from tests.support.differences import assert_gradients_match


@pytest.mark.parametrize("operation", problems.MAKERS)
def test_backward_matches_finite_differences(operation):
    @settings(max_examples=20)
    @given(problems.strategy(operation, steps=4, rows=3, width=6))
    def holds(problem):
        rng = np.random.default_rng(0)
        results, backward = problem.reference()
        douts = {name: rng.normal(size=value.shape) for name, value in results.items()}
        gradients = backward(douts)
        assert sorted(gradients) == sorted(problem.differentiable())

        def objective():
            return sum((value * douts[name]).sum() for name, value in problem.reference()[0].items())

        assert_gradients_match(objective, problem.inputs, gradients)

    holds()
