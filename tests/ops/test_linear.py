import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlg_cuda.ops.linear import FEWEST_ROWS, linear
from tests.support.parity import assert_close


@given(st.integers(FEWEST_ROWS, 300), st.integers(1, 150), st.integers(1, 200))
def test_the_cpu_kernel_equals_numpy(N, H, V):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((N, H), (V, H), (V,))]
    seed = torch.randn(N, V)
    x, weight, bias, dout = (tensor.detach().double().numpy() for tensor in (*inputs, seed))
    with torch.no_grad():
        assert_close(linear(*inputs), x @ weight.T + bias)
    found = torch.autograd.grad(linear(*inputs), inputs, seed)
    for gradient, expected in zip(found, (dout @ weight, dout.T @ x, dout.sum(axis=0)), strict=True):
        assert_close(gradient, expected, floor=1.0)
