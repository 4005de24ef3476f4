"""Puts the fused modules into an existing model."""

from typing import TypeVar

import torch

from rnnlg_cuda.nn.cells import GRUCell, LSTMCell
from rnnlg_cuda.nn.recurrence import GRU, LSTM, RNN

Model = TypeVar("Model", bound=torch.nn.Module)

REPLACEMENTS: dict[type, type] = {
    torch.nn.LSTM: LSTM,
    torch.nn.GRU: GRU,
    torch.nn.RNN: RNN,
    torch.nn.LSTMCell: LSTMCell,
    torch.nn.GRUCell: GRUCell,
}


def fuse(model: Model) -> Model:
    """Converts each torch.nn LSTM, GRU, RNN, LSTMCell and GRUCell in `model`, in place, and returns it.

    The modules keep their identity, parameters and hooks, so optimisers and tied weights are unaffected.
    Subclasses of those five are left alone, since they may have changed what `forward` means.
    """
    for module in model.modules():
        if type(module) in REPLACEMENTS:
            module.__class__ = REPLACEMENTS[type(module)]
    return model
