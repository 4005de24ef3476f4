"""A stand-in for cuDNN on the CPU: torch's own recurrences, refusing what the real one refuses.

The rules are those of PyTorch's aten/src/ATen/native/cudnn/RNN.cpp and aten/src/ATen/cudnn/AutocastRNN.cpp.
"""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch

from rnnlg_cuda.nn import torch_layers


class _Results(torch.autograd.Function):
    @staticmethod
    def forward(ctx, train, *results):
        ctx.train = train
        ctx.set_materialize_grads(False)
        return tuple(result.clone() for result in results)

    @staticmethod
    def backward(ctx, *grads):
        if any(grad is not None for grad in grads):
            assert ctx.train, "cudnn RNN backward can only be called in training mode"
            assert not torch.is_grad_enabled(), "the derivative for _cudnn_rnn_backward is not implemented"
        return None, *grads


def _strict(kernel, calls, x, *rest):
    packed = not isinstance(rest[2], bool)
    (hx, weights, bias, layers, rate, train, *others), sizes = rest[packed:], rest[:packed]
    state = list(hx) if isinstance(hx, list | tuple) else [hx]
    assert all(s.is_contiguous() for s in state), "rnn: hx is not contiguous"
    assert all(s.dtype == torch.int64 and s.device.type == "cpu" for s in sizes)
    assert packed or len(x) < 2**16, "CUDNN_STATUS_NOT_SUPPORTED"
    if torch.is_autocast_enabled("cpu"):  # whichever dtype autocast was given
        x, state, weights = x.half(), [s.half() for s in state], [w.half() for w in weights]
    assert len({t.dtype for t in (x, *state, *weights)}) == 1, "CUDNN_STATUS_BAD_PARAM"
    calls.append(x.dtype)
    wide = torch.promote_types(x.dtype, torch.float32)
    state, weights = [s.to(wide) for s in state], [w.to(wide) for w in weights]
    with torch.autocast("cpu", enabled=False):
        hx = state if len(state) == 2 else state[0]
        results = kernel(x.to(wide), *sizes, hx, weights, bias, layers, rate, train, *others)
    return _Results.apply(train, *(result.to(x.dtype) for result in results))


@contextmanager
def standing_in():
    """Yields a list, to which each call adds the dtype that it computed in."""
    calls = []
    with ExitStack() as stack:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            stack.enter_context(mock.patch.object(torch, name, partial(_strict, getattr(torch, name), calls)))
        stack.enter_context(mock.patch.object(torch_layers, "second_derivative_is_missing", lambda x: True))
        yield calls
