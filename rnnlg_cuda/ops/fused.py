"""Turns a signature, its launchers and its plain-PyTorch twin into one differentiable function.

There are two ways in to the same launchers. A `torch.library` operator (with a fake, and a backward that
is an operator too) serves `torch.compile` and `torch.export`. Otherwise an `autograd.Function` is used,
whose call costs about a third as much.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.ops import backends
from rnnlg_cuda.ops.arguments import autocast_dtype, prepare

MaybeTensors = Sequence[Tensor | None]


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
        self.signature, self.eager, self.check_values = signature, eager, check_values
        self.results, self.states, self.differentiable = results, states, differentiable
        self.name = signature.__name__.rpartition(".")[2]
        self.n_inputs = len(signature.Inputs._fields)
        self.n_outputs = len(signature.Outputs._fields)
        self.operator = _register(self)

    def __call__(self, inputs: Any, options: Any) -> Any:
        lead = inputs[0]
        device_type = lead.device.type
        lowered = autocast_dtype(lead, device_type)
        dtype = lowered if lowered is not None and self.differentiable else lead.dtype
        operand = None
        if dtype.is_floating_point:
            operand = backends.fused_operand_dtype(backends.mode, device_type, dtype)
        wide = torch.promote_types(dtype, torch.float32)
        inputs = prepare(self.signature, inputs, options, operand or wide, lowered is not None)

        keep, empty = False, False
        for tensor in inputs:
            if tensor is not None:
                keep, empty = keep or tensor.requires_grad, empty or tensor.numel() == 0
        keep = keep and self.differentiable and torch.is_grad_enabled()
        if operand is None or empty:
            outputs = self.twin(inputs, options)
        elif torch.compiler.is_compiling():
            outputs = self.operator(*inputs, *options, keep)[:-1]
        elif keep:
            outputs = _Function.apply(self, options, *inputs)
        else:
            outputs = self.forward(inputs, options, keep=False)[0]

        if dtype != wide:
            narrow = self.results if lowered is not None else self.results + self.states
            names = self.signature.Outputs._fields
            outputs = [
                t.to(dtype) if t is not None and n in narrow else t
                for n, t in zip(names, outputs, strict=True)
            ]
        return self.signature.Outputs(*outputs)

    def twin(self, inputs: Any, options: Any) -> Any:
        return _without_autocast(inputs[0], self.eager, inputs, options)

    def workspace(self, inputs: Any, options: Any) -> Tensor:
        size = backends.launcher(inputs[0].device.type, self.name).workspace_size(inputs, options)
        return inputs[0].new_empty(size, dtype=torch.float32)

    def forward(
        self, inputs: Any, options: Any, keep: bool, zeroed: bool = False
    ) -> tuple[Any, Tensor | None]:
        inputs = _contiguous(self.signature.Inputs, inputs)
        workspace = self.workspace(inputs, options) if keep else None
        if zeroed and workspace is not None:
            workspace.zero_()
        launch = backends.launcher(inputs[0].device.type, self.name).forward
        return _without_autocast(inputs[0], launch, inputs, options, workspace), workspace

    def backward(
        self,
        inputs: MaybeTensors,
        options: Any,
        workspace: Tensor,
        grads: MaybeTensors,
        needs: Sequence[bool],
    ) -> Any:
        Inputs = self.signature.Inputs
        launch = backends.launcher(workspace.device.type, self.name).backward
        arguments = (
            _contiguous(Inputs, inputs),
            options,
            workspace,
            _contiguous(self.signature.Outputs, grads),
        )
        return _without_autocast(workspace, launch, *arguments, Inputs(*needs))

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


def _contiguous(kind: Any, tensors: MaybeTensors) -> Any:
    return kind(*[t if t is None else t.contiguous() for t in tensors])


def _without_autocast(lead: Tensor, function: Callable[..., Any], *arguments: Any) -> Any:
    if autocast_dtype(lead, lead.device.type) is None:
        return function(*arguments)
    with torch.autocast(lead.device.type, enabled=False):
        return function(*arguments)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: FusedOp, options: Any, *inputs: Tensor | None) -> Any:
        outputs, workspace = op.forward(inputs, options, keep=True)
        ctx.op, ctx.options = op, options
        ctx.save_for_backward(workspace, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        workspace, *inputs = ctx.saved_tensors
        needs = ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():
            return None, None, *ctx.op.differentiable_backward(inputs, ctx.options, grads, needs)
        return None, None, *ctx.op.backward(inputs, ctx.options, workspace, grads, needs)


def _register(op: FusedOp) -> Any:
    """Defines `torch.ops.rnnlg_cuda.<name>(*inputs, *options, keep) -> (*outputs, workspace)`.

    An operator cannot return None, so an absent output or workspace is an empty tensor.
    """
    signature, n = op.signature, op.n_inputs
    kinds = {Tensor: "Tensor", Tensor | None: "Tensor?", str: "str", bool: "bool", int: "int"}
    fields = signature.Inputs.__annotations__ | signature.Options.__annotations__
    arguments = ", ".join(f"{kinds[kind]} {name}" for name, kind in fields.items())
    n_arguments = len(fields)

    def split(values: Sequence[Any]) -> tuple[Any, Any, Sequence[Any]]:
        return signature.Inputs(*values[:n]), signature.Options(*values[n:n_arguments]), values[n_arguments:]

    def present(lead: Tensor, tensors: MaybeTensors) -> tuple[Tensor, ...]:
        return tuple(lead.new_empty(0, dtype=torch.float32) if t is None else t for t in tensors)

    def forward(*values: Any) -> tuple[Tensor, ...]:
        inputs, options, (keep,) = split(values)
        operand = backends.fused_operand_dtype("fused", inputs[0].device.type, inputs[0].dtype)
        assert operand is not None
        inputs = prepare(signature, inputs, options, operand, mixed=False)
        op.check_values(inputs)
        # Zeroed because here the workspace is an output, and an operator's outputs must be repeatable.
        outputs, workspace = op.forward(inputs, options, keep, zeroed=True)
        return present(inputs[0], [*outputs, workspace])

    def fake_forward(*values: Any) -> tuple[Tensor, ...]:
        inputs, options, (keep,) = split(values)
        workspace = op.workspace(inputs, options) if keep else None
        return present(inputs[0], [*signature.empty_outputs(inputs, options), workspace])

    returns = ", ".join(["Tensor"] * (op.n_outputs + 1))
    schema = f"({arguments}, bool keep) -> ({returns})"
    operator = torch.library.custom_op(f"rnnlg_cuda::{op.name}", forward, mutates_args=(), schema=schema)
    operator.register_fake(fake_forward)
    if not op.differentiable:
        return getattr(torch.ops.rnnlg_cuda, op.name).default

    def backward(*values: Any) -> list[Tensor]:
        inputs, options, (workspace, needs, *grads) = split(values)
        found = op.backward(inputs, options, workspace, grads, needs)
        return [grad for grad, need in zip(found, needs, strict=True) if need]

    def fake_backward(*values: Any) -> list[Tensor]:
        inputs, _, (_, needs, *_) = split(values)
        return [t.new_empty(t.shape) for t, need in zip(inputs, needs, strict=True) if need]

    grads = ", ".join(f"Tensor? grad_{name}" for name in signature.Outputs._fields)
    schema = f"({arguments}, Tensor workspace, bool[] needs, {grads}) -> Tensor[]"
    gradient = torch.library.custom_op(
        f"rnnlg_cuda::{op.name}_backward", backward, mutates_args=(), schema=schema
    )
    gradient.register_fake(fake_backward)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        tensors, ctx.options, (ctx.kept,) = split(inputs)
        ctx.save_for_backward(output[-1], *tensors)
        ctx.mark_non_differentiable(output[-1], *[t for t in output[:-1] if t.numel() == 0])
        ctx.set_materialize_grads(False)

    def autograd(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        workspace, *inputs = ctx.saved_tensors
        needs = list(ctx.needs_input_grad[:n])
        if not ctx.kept:  # traced with no gradient in sight, as by torch.export
            with torch.no_grad():
                workspace = operator(*inputs, *ctx.options, True)[-1]
        given = [None if grad is None or grad.numel() == 0 else grad for grad in grads[:-1]]
        found = iter(gradient(*inputs, *ctx.options, workspace, needs, *given))
        return *[next(found) if need else None for need in needs], *[None] * (len(ctx.options) + 1)

    operator.register_autograd(autograd, setup_context=setup_context)
    return getattr(torch.ops.rnnlg_cuda, op.name).default
