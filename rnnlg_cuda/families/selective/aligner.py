"""One step of the decoder with the coarse-to-fine aligner (Mei et al. 2016, equations 4 to 9).

    β_j = vᵀ tanh(W [x_t, h_{t-1}] + key_j)      α_j ∝ p_j exp(β_j)      z_t = Σ_j α_j m_j
    h_t = LSTM([x_t, z_t], h_{t-1})

p_j is the pre-selector's probability for record j.
"""

import torch
from torch import Tensor

from rnnlg_cuda.core.network import Tensors


class AlignerCell(torch.nn.Module):
    """The state is (h, c, z, α). The context is the records m and their keys (B,S,H), and log p (B,S)."""

    AXES = ("B",) * 4 + ("BS",) * 4

    def __init__(self, H: int) -> None:
        super().__init__()
        self.query, self.score = torch.nn.Linear(2 * H, H, bias=False), torch.nn.Linear(H, 1, bias=False)
        self.lstm = torch.nn.LSTMCell(2 * H, H)

    def forward(self, x: Tensor, state: Tensors, records: Tensor, keys: Tensor, prior: Tensor) -> Tensors:
        h, c, _, _ = state
        scores = self.score((keys + self.query(torch.cat([x, h], dim=1))[:, None]).tanh()).squeeze(2)
        alpha = (scores + prior).softmax(dim=1)
        z = torch.bmm(alpha[:, None], records).squeeze(1)
        return *self.lstm(torch.cat([x, z], dim=1), (h, c)), z, alpha
