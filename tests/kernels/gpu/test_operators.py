"""The GPU back end behind `torch.library`, where its workspace is sized from symbolic shapes."""

import pytest
import torch

from tests.support import backends, parity, problems

pytestmark = pytest.mark.parametrize("backend", backends.GPU_BACK_END, indirect=True)


@pytest.mark.parametrize("operation", problems.MAKERS)
def test_opcheck(backend, operation):
    if backend.name == "interpreted" and operation not in ("additive_attention", "output_loss"):
        pytest.skip("the emulated back end covers these shapes and workspaces")
    problem = problems.MAKERS[operation]()
    inputs, options = parity.arguments(problem, parity.tensors(problem, backend.device))
    outcomes = torch.library.opcheck(parity.fused_op(operation).operator, (*inputs, *options, True))
    assert set(outcomes.values()) == {"SUCCESS"}
