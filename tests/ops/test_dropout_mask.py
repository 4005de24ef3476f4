import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlg_cuda.kernels.cpu.dropout_mask import fill
from rnnlg_cuda.ops.dropout_mask import dropout_mask
from rnnlg_cuda.reference import dropout_mask as reference


@given(st.integers(1, 100), st.floats(0, 0.99), st.integers(0, 2**63 - 1))
def test_the_cpu_kernel_equals_the_reference(count, rate, seed):
    np.testing.assert_allclose(
        fill(torch.empty(count), rate, seed), reference.dropout_mask(count, rate, seed), rtol=1e-6
    )


def test_masks_have_the_rate_follow_the_seed_and_are_uncorrelated(backend):
    like = torch.zeros(1, device=backend.device)
    torch.manual_seed(0)
    first, second = (dropout_mask(like, (400_000,), 0.2) for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(dropout_mask(like, (400_000,), 0.2), first)
    assert first.unique().tolist() == [0, 1.25] and first.mean().item() == pytest.approx(1, abs=0.004)
    shifted = torch.stack([second, *(first.roll(shift) for shift in (0, 1, 2, 16, 80, 1024))])
    assert (shifted.corrcoef() - torch.eye(7, device=backend.device)).abs().max() < 0.008
