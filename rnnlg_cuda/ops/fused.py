"""Turns a signature, its launchers and its plain-PyTorch twin into one differentiable function.

There are two ways in to the same launchers. A `torch.library` operator (with a fake, and a backward that
is an operator too) serves `torch.compile` and `torch.export`. Otherwise an `autograd.Function` is used,
whose call costs about a third as much.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu import workspaces
from rnnlg_cuda.ops import backends
from rnnlg_cuda.ops.arguments import MaybeTensors, autocast_dtype, contiguous, prepare
from rnnlg_cuda.ops.registration import register


class FusedOp:
    """
    Args:
        signature: a module of `kernels.signatures`, whose name is also the operation's.
        eager: the twin, `(inputs, options) -> Outputs`.
        check_values: raises for host-side integers out of range; run inside compiled graphs.
        results: outputs that come back in the inputs' dtype, or autocast's.
        states: outputs that come back in the inputs' dtype, but in float32 under autocast.
            Outputs named in neither stay float32.
    """

    def __init__(
        self,
        signature: ModuleType,
        eager: Callable[[Any, Any], Any],
        check_values: Callable[[Any], None] = lambda inputs: None,
        results: tuple[str, ...] = (),
        states: tuple[str, ...] = (),
        differentiable: bool = True,
    ) -> None:
        self.signature, self.eager = signature, eager
        self.results, self.states, self.differentiable = results, states, differentiable
        self.name = signature.__name__.rpartition(".")[2]
        self.operator = register(signature, check_values, differentiable)

    def __call__(self, inputs: Any, options: Any) -> Any:
        lead = inputs[0]
        device_type = lead.device.type
        lowered = autocast_dtype(lead, device_type)
        dtype = lowered if lowered is not None and self.differentiable else lead.dtype
        operand = None
        if dtype.is_floating_point:
            operand = backends.fused_operand_dtype(backends.mode, device_type, dtype)
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        inputs, learnt, empty = prepare(self.signature, inputs, options, operand or wide, lowered is not None)
        keep = learnt and self.differentiable and torch.is_grad_enabled()
        if operand is None or empty:
            outputs = self.twin(inputs, options)
        elif torch.compiler.is_compiling():
            outputs = self.operator(*inputs, *options, keep)[:-1]
        else:
            call = _Call(self, backends.launcher(device_type, self.name), device_type, inputs, options)
            outputs = _Function.apply(call, *inputs) if keep else call.forward(None)

        if dtype != wide:
            narrow = self.results if lowered is not None else self.results + self.states
            names = self.signature.Outputs._fields
            outputs = [
                t.to(dtype) if t is not None and n in narrow else t
                for n, t in zip(names, outputs, strict=True)
            ]
        return self.signature.Outputs(*outputs)

    def twin(self, inputs: Any, options: Any) -> Any:
        return _without_autocast(inputs[0].device.type, self.eager, inputs, options)

    def differentiable_backward(
        self, inputs: MaybeTensors, options: Any, grads: MaybeTensors, needs: Sequence[bool]
    ) -> list[Tensor | None]:
        """The kernels give first derivatives only, so `create_graph=True` goes through the twin."""
        # Fresh aliases keep one tensor's two roles apart, as when the keys are also the values.
        aliases = [t if t is None else t.view_as(t) for t in inputs]
        wide = [t.float() if t is not None and t.is_floating_point() else t for t in aliases]
        outputs = self.twin(self.signature.Inputs(*wide), options)
        pairs = [(o, g) for o, g in zip(outputs, grads, strict=True) if g is not None and o.requires_grad]
        wanted = [t for t, need in zip(aliases, needs, strict=True) if need and t is not None]
        if not pairs:
            return [None] * len(needs)
        ends, seeds = [o for o, _ in pairs], [g.float() for _, g in pairs]
        found = iter(torch.autograd.grad(ends, wanted, seeds, create_graph=True, allow_unused=True))
        return [next(found) if need else None for need in needs]


def _without_autocast(device_type: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return function(*arguments)
    with torch.autocast(device_type, enabled=False):
        return function(*arguments)


class _Call(NamedTuple):
    op: FusedOp
    launcher: ModuleType
    device_type: str
    inputs: Any
    options: Any

    def forward(self, workspace: Tensor | None) -> Any:
        return _without_autocast(
            self.device_type, self.launcher.forward, self.inputs, self.options, workspace
        )


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> Any:
        size = call.launcher.workspace_size(call.inputs, call.options)
        # In deterministic mode torch fills new memory with NaN, which recycled memory would bypass.
        recycled = call.device_type == "cpu" and not torch.are_deterministic_algorithms_enabled()
        workspace = workspaces.take(size) if recycled else inputs[0].new_empty(size, dtype=torch.float32)
        ctx.kept = call.op, call.launcher, call.device_type, call.options
        ctx.save_for_backward(workspace, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(call.forward(workspace))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (op, launcher, device_type, options), (workspace, *inputs) = ctx.kept, ctx.saved_tensors
        needs = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():
            return None, *op.differentiable_backward(inputs, options, grads, needs)
        Inputs, Outputs = op.signature.Inputs, op.signature.Outputs
        arguments = (
            contiguous(Inputs, inputs),
            options,
            workspace,
            contiguous(Outputs, grads),
            Inputs._make(needs),
        )
        return None, *_without_autocast(device_type, launcher.backward, *arguments)
