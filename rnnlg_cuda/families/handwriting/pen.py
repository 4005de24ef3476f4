"""Writing as one cell, which draws a point and feeds it back. Its random numbers are its input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.core.network import Tensors
from rnnlg_cuda.families.handwriting.mixture import draw, mixture_of
from rnnlg_cuda.families.handwriting.network import Handwriter, State, kappa_of
from rnnlg_cuda.nn.scan import BuiltInScan
from rnnlg_cuda.scan import trees
from rnnlg_cuda.text import Ids


class PenState(NamedTuple):
    point: Tensor  # (B,3), the latest
    reached: Tensor  # (B): whether the window has passed the middle of the last character
    networks: list[State]


class Pen(torch.nn.Module):
    def __init__(self, networks: Sequence[Handwriter]) -> None:
        super().__init__()
        self.networks: Any = torch.nn.ModuleList(networks)

    def forward(
        self, noise: Tensor, state: PenState, bias: Tensor, middles: Tensor, contexts: list[Tensors]
    ) -> PenState:
        mixtures, states = [], []
        for network, own, context in zip(self.networks, state.networks, contexts, strict=True):
            outputs, own = network.run(state.point[None], None, own, context)
            mixtures.append(mixture_of(outputs[0], bias))
            states.append(own)
        place = torch.cat([kappa_of(own) for own in states], dim=1).mean(dim=1)
        return PenState(draw(mixtures, noise), state.reached | (place > middles), states)


def _has_finished(point: Tensor, state: PenState) -> Tensor:
    return state.reached & (point[:, 2] > 0)


def _start(network: Handwriter, texts: Sequence[Ids], led: Tensor) -> tuple[State, Tensors]:
    (first, *_), context = network.start(network.inputs(texts))
    stacks: Any = network.rest
    state = [first, *(stack.zeros(led, len(texts)) for stack in stacks)]
    return network.run(led, None, state, context)[1] if len(led) else state, context


def write(
    networks: Sequence[Handwriter],
    texts: Sequence[Ids],
    led: Tensor,
    noise: Tensor,
    limits: list[int],
    bias: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The points (T,B,3) that follow those in `led`; and for each row its length, whether the window passed
    the text, and whether the pen was then lifted."""
    with torch.autocast(led.device.type, enabled=False):  # which would round the points
        states, contexts = zip(*(_start(network, texts, led[:-1]) for network in networks), strict=True)
        state = PenState(led[-1], led.new_zeros(len(texts), dtype=torch.bool), list(states))
        middles = led.new_tensor([len(text) - 0.5 for text in texts])
        axes = ["B"] * (1 + len(trees.leaves(state))) + ["", "B"] + ["BS"] * len(trees.leaves(contexts))
        pen = BuiltInScan.temporary(Pen(networks), axes, like=networks[0].first)
        context = led.new_tensor([bias]), middles, list(contexts)
        points, last, lengths = pen(noise, state, *context, lengths=limits, until=_has_finished)
    return points, lengths, last.reached, _has_finished(last.point, last)
