"""FlashRNN with a torch.nn layer's weights, where it is installed. It has no lengths."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

NAME = "FlashRNN"


def forward(layer: Any, x: Tensor, backend: str = "cuda_fused") -> Tensor:
    """The output (T,B,H), with one head."""
    (T, B, _), H = x.shape, layer.hidden_size
    weight_ih, weight_hh, bias_ih, bias_hh = (w.unflatten(0, (-1, 1, H)) for w in layer.parameters())
    from_x = linear(x.transpose(0, 1), weight_ih.flatten(0, 2)).view(B, T, -1, 1, H)
    bias = bias_ih + bias_hh
    if layer.mode == "GRU":  # its new gate's recurrent part comes first, and has a bias of its own
        weight_hh, bias = weight_hh.roll(1, 0), torch.cat([bias_hh[2:], bias[:2], bias_ih[2:]])
    settings = {
        "function": layer.mode.lower(),
        "backend": backend,
        "dtype": str(x.dtype).removeprefix("torch."),
    }
    states, _ = import_module("flashrnn").flashrnn(from_x, weight_hh, bias, **settings)
    return states[0, :, :, 0].transpose(0, 1)
