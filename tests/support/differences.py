"""Central differences, to check manual gradients."""

import numpy as np
import pytest


def assert_gradients_match(objective, arrays, gradients, step=1e-6):
    """Moves each array in place along random directions, and compares the slopes."""
    rng = np.random.default_rng(7)
    noise = 1e-8 * max(1, abs(objective()))
    for name, gradient in gradients.items():
        original = arrays[name].copy()
        for _ in range(2):
            direction = rng.normal(size=original.shape)
            ends = []
            for sign in (1, -1):
                arrays[name][...] = original + sign * step * direction
                ends.append(objective())
            arrays[name][...] = original
            slope = (ends[0] - ends[1]) / (2 * step)
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=noise), name
