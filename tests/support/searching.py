"""Runs a search by one path or the other."""

from contextlib import contextmanager
from unittest import mock

import pytest

from rnnlg_cuda.decoding import compiled, plain
from rnnlg_cuda.ops import plans


def plainly():
    """The Python loop, over fused layers."""
    return mock.patch.object(compiled, "plan", lambda problem: plans.plain("a test asks for it"))


@contextmanager
def as_one_kernel():
    def fail(problem, graph):
        pytest.fail(str(compiled.plan(problem)))

    with mock.patch.object(plain, "search", fail):
        yield


def assert_same(found, expected, tolerance=1e-4):
    assert [[h.tokens for h in one] for one in found] == [[h.tokens for h in one] for one in expected]
    for ours, theirs in zip(found, expected, strict=True):
        assert [x for h in ours for x in h[1:]] == pytest.approx(
            [x for h in theirs for x in h[1:]], abs=tolerance
        )


def assert_paths_agree(search, tolerance=1e-4):
    with as_one_kernel():
        found = search()
    with plainly():
        assert_same(found, search(), tolerance)
    return found
