"""Train a network of snnTorch's neurons through `Scan`. It needs `pip install snntorch`."""

from collections.abc import Callable
from typing import Any

import snntorch
import torch
from torch import Tensor

from rnnlg_cuda import nn

T, B, INPUTS, HIDDEN, CLASSES = 50, 16, 32, 64, 10
State = tuple[Tensor, Tensor]


class Network(torch.nn.Module):
    """One step of two spiking layers. The state is their membrane potentials."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = torch.nn.Linear(INPUTS, HIDDEN), torch.nn.Linear(HIDDEN, CLASSES)
        self.hidden, self.output = snntorch.Leaky(beta=0.9), snntorch.Leaky(beta=0.9)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        spikes, hidden = self.hidden(self.first(x), state[0])
        spikes, output = self.output(self.second(spikes), state[1])
        return spikes, (hidden, output)


def train(over_time: Callable[[Network], Any] = nn.Scan, updates: int = 400) -> tuple[float, float]:
    """Each class makes the inputs fire at rates of its own, and the output that fires most names the class.
    Returns the loss and the accuracy on new examples."""
    torch.manual_seed(0)
    rates, network = 0.1 + 0.2 * torch.rand(CLASSES, INPUTS), Network()
    layer, optimiser = over_time(network), torch.optim.Adam(network.parameters(), lr=0.002)

    def attempt() -> tuple[Tensor, Tensor]:
        labels = torch.randint(CLASSES, (B,))
        x = (torch.rand(T, B, INPUTS) < rates[labels]).float()
        spikes, _ = layer(x, (torch.zeros(B, HIDDEN), torch.zeros(B, CLASSES)))
        counts = spikes.sum(dim=0)
        return torch.nn.functional.cross_entropy(counts / 2, labels), counts.argmax(dim=1) == labels

    for _ in range(updates):
        optimiser.zero_grad()
        attempt()[0].backward()
        optimiser.step()
    losses, right = map(torch.stack, zip(*(attempt() for _ in range(32)), strict=True))
    return losses.mean().item(), right.float().mean().item()


if __name__ == "__main__":
    print("loss {:.2f}, accuracy {:.2f}".format(*train()))
