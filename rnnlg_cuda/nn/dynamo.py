"""Lets `torch.compile` trace our layers, and changes nothing for code that holds none of them.

Dynamo refuses any instance of torch's LSTM, GRU or RNN unless its `allow_rnn` is set, and asks the module
nothing first. But its `isinstance` checks read the module's `__class__`. So that attribute sets `allow_rnn`
when a trace reads it, until that trace ends. tests/nn/test_compile.py tries the private names used here.
"""

import sys
from typing import Any

import torch

_CLASS = vars(object)["__class__"]


class ClassThatAllowsTracing:
    """A descriptor for `__class__`, which otherwise acts as the usual one."""

    def __get__(self, module: Any, owner: type) -> type:
        if not torch.compiler.is_dynamo_compiling():  # which is true only where this code is itself traced
            _allow_rnn_in_this_trace()
        return owner

    def __set__(self, module: Any, kind: type) -> None:
        _CLASS.__set__(module, kind)


def _allow_rnn_in_this_trace() -> None:
    converter = sys.modules.get("torch._dynamo.symbolic_convert")  # importing it would take seconds
    trace = getattr(getattr(converter, "tls", None), "current_tx", None)
    if trace is None:
        return
    from rnnlg_cuda.ops.torch_private import config

    if not config.allow_rnn:
        allowed = config.patch(allow_rnn=True)
        allowed.__enter__()
        trace.output.add_cleanup_hook(lambda: allowed.__exit__(None, None, None))
