"""Models that feed their own draws back, through a frozen `Scan`, against their loops.

The kernel and the loop take different random numbers from one seed. So each result is checked by running the
plain model on its draws, which must be as likely under that model as its entropy says.
"""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical
from torch.nn import GRUCell, Linear
from torch.nn.functional import relu, softmax

from bench.measure import OURS, Case, Planned
from rnnlg_cuda import freeze, nn

LOOP, INT8 = "the loop", "ours, int8"
FEATURES, CLASSES = 80, 256
SHARPNESS = 30  # an untrained model's classes are nearly equally likely, and any draw would pass the check


class WaveRNN(torch.nn.Module):
    """The shape of Kalchbrenner et al. 2018, with one softmax: a GRU and two layers give the next sample."""

    def __init__(self, H: int) -> None:
        super().__init__()
        self.gru, self.hidden, self.out = GRUCell(FEATURES + 1, H), Linear(H, H), Linear(H, CLASSES)
        with torch.no_grad():
            self.out.weight *= SHARPNESS

    def logits(self, features: Tensor, h: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        level = 2 * sample.float()[:, None] / (CLASSES - 1) - 1
        h = self.gru(torch.cat([features, level], dim=1), h)
        return self.out(relu(self.hidden(h))), h

    def forward(self, features: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Any]:
        logits, h = self.logits(features, *state)
        sample = Categorical(softmax(logits, dim=1)).sample()
        return sample, (h, sample)


def _loop(model: WaveRNN, features: Tensor, state: Any) -> Tensor:
    samples = []
    for row in features:
        sample, state = model(row, state)
        samples.append(sample)
    return torch.stack(samples)


def _is_plausible(model: WaveRNN, features: Tensor, state: Any, samples: Tensor) -> bool:
    (h, previous), excess = state, []
    for row, sample in zip(features, samples, strict=True):
        logits, h = model.logits(row, h, previous)
        law, previous = Categorical(logits=logits), sample
        excess.append(law.log_prob(sample) + law.entropy())
    found = torch.cat(excess)
    return bool(found.mean().abs() < 5 * found.std() / len(found) ** 0.5)


def case(device: torch.device, B: int, H: int = 256, T: int = 1000) -> Case:
    torch.manual_seed(0)
    model, features = WaveRNN(H).to(device), torch.randn(T, B, FEATURES, device=device)
    state = torch.zeros(B, H, device=device), torch.zeros(B, dtype=torch.int64, device=device)
    formats: dict[str, Any] = {OURS: "float32", INT8: "int8"} if device.type == "cpu" else {OURS: "float32"}
    layers = {name: freeze(nn.Scan(deepcopy(model)), weights) for name, weights in formats.items()}
    runs = {name: partial(lambda layer: layer(features, state)[0], layer) for name, layer in layers.items()}
    return Case(
        "WaveRNN",
        {"T": T, "B": B, "H": H},
        {**runs, LOOP: partial(_loop, model, features, state)},
        agree=lambda *results: all(_is_plausible(model, features, state, samples) for samples in results),
        steps=T,
        memory=False,
        gradients=False,
        rounds=5,
    )


def cases(device: torch.device) -> Iterator[Planned]:
    for B in (1, 16):
        yield partial(case, device, B)
