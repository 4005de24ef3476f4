"""An LSTM that moves a window of K Gaussians over the characters (Graves 2013, equations 46 to 51).

    h_t = LSTM([x_t, w_{t-1}], h_{t-1})           (a, s, k) = W h_t + b
    α = softmax(a)      σ = softplus(s) + NARROWEST      κ_t = κ_{t-1} + softplus(k)
    φ_u = Σ_k α_k exp(-½ ((u + ½ - κ_k) / σ_k)²)       w_t = Σ_u φ_u character_u

Graves has exponentials for α, σ and the step. These gentler forms are from Battenberg et al. (2020).
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rnnlg_cuda.core.network import Tensors

NARROWEST = 0.1
FARTHEST = 60.0  # of the squared distance, which keeps φ clear of subnormal numbers
FIRST_STEP = -2.0  # softplus gives 0.13 characters a point, which is about the pace of real lines


class WindowCell(torch.nn.Module):
    """The state is (h, c, κ, w). The context is the characters (B,S,E), and their centres u + ½ (B,S)."""

    AXES = ("B",) * 5 + ("BS",) * 2

    def __init__(self, E: int, H: int, K: int) -> None:
        super().__init__()
        self.lstm, self.to_window = torch.nn.LSTMCell(3 + E, H), torch.nn.Linear(H, 3 * K)
        with torch.no_grad():
            self.to_window.weight *= 0.1
            self.to_window.bias.copy_(torch.tensor([0, 0, FIRST_STEP]).repeat_interleave(K))
            self.to_window.bias[K : 2 * K] = torch.linspace(-0.5, 1, K)

    def forward(self, x: Tensor, state: Tensors, characters: Tensor, centres: Tensor) -> Tensors:
        h, c, kappa, w = state
        h, c = self.lstm(torch.cat([x, w], dim=1), (h, c))
        a, s, k = self.to_window(h).chunk(3, dim=1)
        kappa = kappa + softplus(k)
        phi = weights(a, s, kappa, centres)
        return h, c, kappa, torch.bmm(phi[:, None], characters).squeeze(1)


def weights(a: Tensor, s: Tensor, kappa: Tensor, centres: Tensor) -> Tensor:
    """φ, (B,S)."""
    distance = (centres[:, None] - kappa[:, :, None]) * (1 / (softplus(s) + NARROWEST))[:, :, None]
    bells = (-0.5 * (distance * distance).clamp(max=FARTHEST)).exp()
    return (a.softmax(dim=1)[:, :, None] * bells).sum(dim=1)
