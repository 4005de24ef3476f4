"""A kernel's launch as a node of autograd's graph."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu import workspaces
from rnnlg_cuda.kernels.signatures.scan import Call
from rnnlg_cuda.ops import modes
from rnnlg_cuda.scan.execution.recompute import Chunks, chunk_length
from rnnlg_cuda.scan.sizes import Values

if TYPE_CHECKING:
    from rnnlg_cuda.scan.kernel import Kernel


def launched(kernel: "Kernel", call: Call, sizes: Values) -> Sequence[Tensor]:
    return _Function.apply((kernel, sizes, call), *call.state, *call.inputs)


def _workspace(size: int, like: Tensor) -> Tensor:
    return workspaces.take(size) if like.is_cpu else like.new_empty(size, dtype=torch.float32)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple["Kernel", Values, Call], *tensors: Tensor) -> Any:
        kernel, sizes, call = settings
        layout, like = kernel.layout(sizes), call.state[0]
        length = chunk_length(layout, call.T, like.shape[0])
        if length < call.T:
            results, kept = Chunks(kernel.launcher, layout, call, length).forward()
        else:
            kept = [_workspace(kernel.launcher.workspace_size(layout, call.T, like.shape[0]), like)]
            results = kernel.launcher.forward(layout, call, kept[0])
        bare = call._replace(lengths=None, resets=None, state=(), inputs=())  # autograd keeps those
        ctx.settings = kernel, sizes, layout, length, bare
        ctx.save_for_backward(call.lengths, call.resets, *tensors, *kept)
        ctx.set_materialize_grads(False)
        if constant := kernel.constant_results(ctx.needs_input_grad[1:], call.lengths is not None):
            ctx.mark_non_differentiable(*[results[number] for number in constant])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        kernel, sizes, layout, length, call = ctx.settings
        lengths, resets, *saved = ctx.saved_tensors
        states, needs = len(layout.states), ctx.needs_input_grad[1:]
        state, inputs = saved[:states], saved[states : len(needs)]
        call = call._replace(lengths=lengths, resets=resets, state=state, inputs=inputs)
        if torch.is_grad_enabled() or modes.unserved_backward(grads):
            return None, *kernel.twin_gradients(call, sizes, grads, needs)
        needs = kernel.gradients_due(needs, tuple([d is not None for d in grads]), lengths is not None)
        kept, given = saved[len(needs) :], [d if d is None else d.contiguous() for d in grads]
        if length < call.T:
            chunks = Chunks(kernel.launcher, layout, call, length)
            found = chunks.backward(kept, given, needs[states:], partial(_workspace, like=kept[0]))
        else:
            found = kernel.launcher.backward(layout, call, kept[0], given, needs[states:])
        return None, *[d if need else None for d, need in zip(found, needs, strict=True)]
