"""A rehearsal runs these among the GPU tests."""

import pytest

from bench.gpu import planted

pytestmark = pytest.mark.gpu


def test_a_crash() -> None:
    planted.crash()


def test_a_hang() -> None:
    planted.hang()
