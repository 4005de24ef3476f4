"""Lets torch's quantisation choose our modules as it would choose its own.

It looks each module's exact class up in the user's table, and sets `module.qconfig` to what it found. So None
may mean "not asked for" or "asked for under torch's class", and only the table tells which. The table is
read from the frame that sets the attribute. tests/nn/test_like_torch.py tries each way of calling it.
"""

from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.nn.utils.parametrize import type_before_parametrizations

PACKAGE = "torch.ao.quantization"
QUANTISABLE = torch.nn.LSTM, torch.nn.GRU, torch.nn.LSTMCell, torch.nn.GRUCell, torch.nn.RNNCell


def qconfig_for(module: torch.nn.Module, theirs: type, given: Any, caller: FrameType) -> Any:
    """What `module` would have got, instead of `given`, if its class were `theirs`."""
    if caller.f_globals.get("__name__") != f"{PACKAGE}.quantize":
        return given
    table, path = caller.f_locals["qconfig_dict"], caller.f_locals["prefix"]
    ours = type_before_parametrizations(module)
    for later in _later_tables(caller, table):
        if ours in later and theirs not in later:
            raise ValueError(
                f"quantisation's tables must name torch.nn.{theirs.__name__}, not rnnlg_cuda's class, or it "
                "would skip the layer; or call rnnlg_cuda.unfuse on the model before you make them"
            )
    named = hasattr(module, "qconfig") or path in table or ours in table
    return given if named else table.get(theirs, given)


def _later_tables(frame: FrameType | None, table: Any) -> Iterator[Any]:
    """Those in which the module will be looked up once it has torch's class."""
    while frame is not None and (name := frame.f_globals.get("__name__", "")).startswith(PACKAGE):
        yield table if name.startswith(f"{PACKAGE}.fx") else frame.f_locals.get("mapping") or ()
        frame = frame.f_back
