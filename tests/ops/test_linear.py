import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlg_cuda.ops.linear import FEWEST_ROWS, linear
from tests.support.parity import assert_close


@given(st.integers(FEWEST_ROWS, 300), st.integers(1, 150), st.integers(1, 200))
def test_the_cpu_kernel_equals_numpy(N, H, V):
    torch.manual_seed(0)
    x, layer = torch.randn(N, H), torch.nn.Linear(H, V)
    expected = x.double().numpy() @ layer.weight.detach().double().numpy().T + layer.bias.detach().numpy()
    with torch.no_grad():
        assert_close(linear(x, layer), expected)
    assert linear(x, layer).requires_grad
