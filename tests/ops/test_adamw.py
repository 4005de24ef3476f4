import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlg_cuda.ops.adamw import AdamW
from rnnlg_cuda.reference import adamw as reference
from tests.support.parity import assert_close


def test_equals_the_reference(backend):
    @given(
        st.lists(st.sampled_from([1, 15, 16, 333, 30_001]), min_size=1, max_size=3),
        st.sampled_from([1e-3, 1, 100]),
    )
    def holds(sizes, scale):
        rng = np.random.default_rng(0)
        weights, means, squares = ([rng.normal(size=size) * given for size in sizes] for given in (1, 0, 0))
        optimiser = AdamW([torch.tensor(weight).float().to(backend.device) for weight in weights], 0.1)
        for step in (1, 2, 3):
            gradients = [rng.normal(size=size) * scale * step for size in sizes]
            reference.adamw(weights, gradients, means, squares, step, 0.1 / step, 0.1)
            optimiser.rate.fill_(0.1 / step)
            optimiser.step([torch.tensor(gradient).float().to(backend.device) for gradient in gradients])
        for found, expected in zip(optimiser.parameters + optimiser.squares, weights + squares, strict=True):
            assert_close(found, expected, floor=0)

    holds()


def test_the_reference_is_torchs_adamw():
    rng = np.random.default_rng(0)
    weights, means, squares = ([rng.normal(size=9) * given] for given in (1, 0, 0))
    theirs = torch.tensor(weights[0], requires_grad=True)
    optimiser = torch.optim.AdamW([theirs], lr=0.05, weight_decay=0.1)
    for step in (1, 2, 3):
        gradient = rng.normal(size=9) * step**2
        reference.adamw(weights, [gradient], means, squares, step, 0.05, 0.1)
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], reference.MAX_NORM)
        optimiser.step()
    assert_close(theirs, weights[0], 1e-7)


def test_without_torchs_private_kernels_the_steps_are_the_same(monkeypatch):
    gradients, found = torch.randn(3, 2, 9, dtype=torch.float64) * 5, []
    for missing in (None, "torch has none"):
        monkeypatch.setattr("rnnlg_cuda.ops.adamw.lacking", lambda group, missing=missing: missing)
        optimiser = AdamW([torch.ones(9, dtype=torch.float64) for _ in range(2)], 0.1)
        optimiser.rate.fill_(0.05)
        for pair in gradients:
            optimiser.step(list(pair))
        found.append(torch.stack(optimiser.parameters))
    assert_close(*found, 1e-5)
