"""Turns a signature, its launchers and its plain-PyTorch twin into one differentiable function.

There are two ways in to the same launchers. A `torch.library` operator (with a fake, and a backward that
is an operator too) serves `torch.compile` and `torch.export`. Otherwise an `autograd.Function` is used,
whose call costs about a third as much. Where PyTorch must see each operation (modes.py), the twin runs.
"""

from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.kernels.cpu import frozen, library, workspaces
from rnnlg_cuda.kernels.gpu import choices
from rnnlg_cuda.ops import backends, modes
from rnnlg_cuda.ops.arguments import MaybeTensors, autocast_dtype, contiguous, prepare
from rnnlg_cuda.ops.launchers import Launcher, Twin
from rnnlg_cuda.ops.registration import register
from rnnlg_cuda.ops.selection import select
from rnnlg_cuda.ops.watching import readable

Casts = list[tuple[int, torch.dtype]]  # places among the inputs or outputs, and the dtype for each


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
        self.plain = Twin(signature, eager, differentiable)
        self.operator = register(self.plain, check_values)

    def __call__(self, inputs: Any, options: Any, packed: frozen.Packed | None = None) -> Any:
        """`packed` stands in for some weights, in a call on the CPU that needs no gradient."""
        if modes.unserved(inputs):
            if backends.mode == "fused" and not modes.within_a_cell():
                raise BackendError("no fused kernels: PyTorch is tracing or transforming this call")
            return self._first_call(inputs, options, None, mode="eager")
        if torch.compiler.is_compiling():
            return self._first_call(inputs, options, None)
        # All that the checks, the casts and the choice of kernel depend on: a call like it repeats none.
        key = (
            self.name,
            options,
            *[t if t is None else (t.shape, t.dtype, t.device, t.requires_grad) for t in inputs],
            *_circumstances(inputs[0]),
        )
        plan = choices.by_shape.get(key)
        if plan is None:
            return self._first_call(inputs, options, key, packed)
        tensors = [t if t is None else t.contiguous() for t in inputs]
        for index, dtype in plan.casts:
            tensors[index] = tensors[index].to(dtype)
        return self._narrowed(plan.run(tensors, packed), plan.narrow)

    def _first_call(
        self,
        given: Any,
        options: Any,
        key: Hashable,
        packed: frozen.Packed | None = None,
        mode: backends.Mode | None = None,
    ) -> Any:
        lead = given[0]
        device = lead.device
        lowered = autocast_dtype(lead, device.type)
        dtype = lowered if lowered is not None and self.differentiable else lead.dtype
        operand = (
            backends.fused_operand_dtype(mode or backends.current_mode(), device, dtype)
            if dtype.is_floating_point
            else None
        )
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        inputs, learnt, empty = prepare(self.signature, given, options, operand or wide, lowered is not None)
        keep = learnt and self.differentiable and torch.is_grad_enabled()
        names = () if dtype == wide else self.results if lowered is not None else self.results + self.states
        narrow = [(self.signature.Outputs._fields.index(name), dtype) for name in names]
        if operand is None or empty:
            return self._narrowed(self.twin(inputs, options), narrow)
        if key is None:
            return self._narrowed(self.operator(*inputs, *options, keep)[:-1], narrow)

        launcher = select(self.name, self.plain, device.type, inputs, options, keep)
        casts = [(i, t.dtype) for i, t in enumerate(inputs) if t is not None and t.dtype != given[i].dtype]
        size = launcher.workspace_size(inputs, options) if keep else 0
        rounding = dtype == torch.bfloat16 and backends.PACKAGES[device.type] == backends.CPU_PACKAGE
        plan = _Plan(self, launcher, options, device.type, casts, narrow, keep, size, rounding)
        choices.keep_for_shape(key, plan, device)
        return self._narrowed(plan.run(inputs, packed), narrow)

    def _narrowed(self, found: Any, narrow: Casts) -> Any:
        outputs = list(found)
        for index, dtype in narrow:
            if outputs[index] is not None:
                outputs[index] = outputs[index].to(dtype)
        return self.signature.Outputs(*outputs)

    def twin(self, inputs: Any, options: Any) -> Any:
        return _without_autocast(inputs[0].device.type, self.eager, inputs, options)

    def differentiable_backward(
        self, inputs: MaybeTensors, options: Any, grads: MaybeTensors, needs: Sequence[bool]
    ) -> list[Tensor | None]:
        """The kernels give first derivatives only, for one plain gradient. The twin gives the rest."""
        create = torch.is_grad_enabled()
        with torch.enable_grad():
            # Fresh aliases keep one tensor's two roles apart, as when the keys are also the values.
            aliases = [t if t is None else t.view_as(t) for t in inputs]
            assert aliases[0] is not None
            outputs = _without_autocast(aliases[0].device.type, self.plain.widened, aliases, options)
        pairs = [(o, g) for o, g in zip(outputs, grads, strict=True) if g is not None and o.requires_grad]
        wanted = [t for t, need in zip(aliases, needs, strict=True) if need and t is not None]
        if not pairs:
            return [None] * len(needs)
        ends, seeds = [o for o, _ in pairs], [g.float() for _, g in pairs]
        found = iter(torch.autograd.grad(ends, wanted, seeds, create_graph=create, allow_unused=True))
        return [next(found) if need else None for need in needs]


def _without_autocast(device_type: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return function(*arguments)
    with torch.autocast(device_type, enabled=False):
        return function(*arguments)


def _circumstances(lead: Tensor) -> tuple[Hashable, ...]:
    device_type = "cpu" if lead.is_cpu else "cuda" if lead.is_cuda else lead.device.type
    package = backends.PACKAGES.get(device_type)
    usable = package and backends.mode != "eager" and backends.problem(device_type) is None
    on_trial = usable and not backends.is_native(device_type)
    card = on_trial and (choices.in_a_graph(), torch.backends.cuda.matmul.fp32_precision)
    return backends.mode, usable, card, usable and autocast_dtype(lead, device_type), torch.is_grad_enabled()


class _Plan(NamedTuple):
    """What the first call found out, for calls with the same shapes."""

    op: FusedOp
    launcher: Launcher
    options: Any
    device_type: str
    casts: Casts
    narrow: Casts
    keep: bool
    workspace_size: int
    bfloat16_products: bool  # on the CPU, whose kernels take float32 operands

    def run(self, tensors: MaybeTensors, packed: frozen.Packed | None) -> Any:
        if self.keep:
            return _Function.apply(self, *tensors)
        if packed is None:
            if self.device_type == "cpu":  # some may be frozen for another operation, as an output layer is
                tensors = [t if t is None else readable(t) for t in tensors]
            return self.forward(tensors, None)
        return frozen.forward(self.launcher, self.op.signature.Inputs._make(tensors), self.options, packed)

    def forward(self, tensors: MaybeTensors, workspace: Tensor | None) -> Any:
        inputs = self.op.signature.Inputs._make(tensors)
        return self.launch(self.launcher.forward, inputs, self.options, workspace)

    def launch(self, *call: Any) -> Any:
        if self.bfloat16_products:
            call = library.with_bfloat16_products, *call
        return _without_autocast(self.device_type, *call)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, *inputs: Any) -> Any:
        size = plan.workspace_size
        if plan.device_type == "cpu":
            workspace = workspaces.take(size)
        else:
            workspace = inputs[0].new_empty(size, dtype=torch.float32)
        ctx.plan = plan
        ctx.save_for_backward(workspace, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(plan.forward(inputs, workspace))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (op, launcher, options, *_), (workspace, *inputs) = ctx.plan, ctx.saved_tensors
        needs = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled() or modes.unserved_backward(grads):
            return None, *op.differentiable_backward(inputs, options, grads, needs)
        Inputs, Outputs = op.signature.Inputs, op.signature.Outputs
        arguments = (
            contiguous(Inputs, inputs),
            options,
            workspace,
            contiguous(Outputs, grads),
            Inputs._make(needs),
        )
        return None, *ctx.plan.launch(launcher.backward, *arguments)
