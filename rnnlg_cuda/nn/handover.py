"""Where the drop-in modules call torch's own kernels instead of ours. `docs/kernels.md` gives the reasons.

This happens only under `use_backend("auto")`, and never inside `torch.compile`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.gpu import choices
from rnnlg_cuda.ops import backends, first_use
from rnnlg_cuda.ops.arguments import HALVES, autocast_dtype

Way = Callable[[Sequence[Tensor]], Sequence[Tensor]]  # the input, state and weights → the output and state

RESIDENT_HIDDEN = 128  # the widest layer whose weights stay in one block's registers
FEW_ROWS = 16
_CUDNN: Any = torch.backends.cudnn  # its stubs lack the precision


def allowed() -> bool:
    """Ask this before looking at a size: `torch.compile` would guard on the size, and compile again."""
    return backends.mode == "auto" and not torch.compiler.is_compiling()


def no_kernels(x: Tensor) -> bool:
    device = x.device
    dtype = autocast_dtype(x, device.type) or x.dtype
    return dtype.is_floating_point and backends.fused_operand_dtype("auto", device, dtype) is None


def on_a_card(x: Tensor) -> bool:
    """For a tensor that has kernels."""
    return not backends.is_native(x.device.type)


def torch_is_faster(layer: str, H: int, tensors: Sequence[Tensor], ours: Way, theirs: Way) -> bool:
    """Times the two on a card, once for each class of shape. Neither may draw random numbers."""
    x, device = tensors[0], tensors[0].device
    lowered = autocast_dtype(x, device.type)
    if lowered == torch.bfloat16:  # cuDNN's recurrences take autocast to mean float16, which overflows
        return False
    training = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    precision = first_use.precision(lowered or x.dtype), _CUDNN.rnn.fp32_precision
    key = (
        layer,
        x.shape,
        training,
        len(tensors),
        device,
        precision,
        choices.in_a_graph(),
        torch.backends.cudnn.enabled,
    )
    if (chosen := choices.by_shape.get(key)) is None:
        ways = {"ours": ours, "cudnn": theirs} if H <= RESIDENT_HIDDEN else {"cudnn": theirs, "ours": ours}
        runs = {name: partial(_once, way, tensors, training, lowered) for name, way in ways.items()}
        sizes = "×".join(str(choices.size_class(size)) for size in x.shape[:-1])
        work = (
            f"{'training' if training else 'running'} {layer} on up to {sizes} rows in {'/'.join(precision)}"
        )
        setting = choices.setting()
        only_cudnn_rounds = precision == ("float32", "tf32") and launch.has_tf32(device)
        if setting == "timed" and H <= RESIDENT_HIDDEN and only_cudnn_rounds:
            setting = "fixed"  # or a timing would decide how many digits the results have
        chosen = choices.fastest(work, device, runs) if setting == "timed" else setting
        chosen = next(iter(ways)) if chosen == "fixed" else chosen
        choices.keep_for_shape(key, chosen, device)
    return chosen == "cudnn"


def _once(way: Way, tensors: Sequence[Tensor], training: bool, lowered: torch.dtype | None) -> None:
    # Aliases have no hooks, and still lie in the one buffer that cuDNN wants its weights in.
    aliases = [t.detach().requires_grad_(training and t.requires_grad) for t in tensors]
    with (
        torch.set_grad_enabled(training),  # a trial's thread starts with it on, and cuDNN would then train
        torch.autocast(tensors[0].device.type, lowered, enabled=lowered is not None, cache_enabled=False),
    ):
        output = way(aliases)[0]
    if training:
        torch.autograd.grad(output, [t for t in aliases if t.requires_grad], output.detach())


def second_derivative_is_missing(x: Tensor) -> bool:
    return not x.is_cpu


def twice_differentiable(tensors: Sequence[Tensor], ours: Way, theirs: Way) -> Sequence[Tensor]:
    """`theirs(tensors)`, whose `create_graph=True` goes through `ours`: cuDNN has no second derivative."""
    results = theirs(tensors)
    if not results[0].requires_grad or not second_derivative_is_missing(results[0]):
        return results
    lowered = autocast_dtype(tensors[0], tensors[0].device.type)
    return _Detour.apply(ours, lowered, len(results), *results, *tensors)


class _Detour(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ours: Way, lowered: torch.dtype | None, count: int, *tensors: Tensor) -> Any:
        ctx.ours, ctx.lowered = ours, lowered
        ctx.save_for_backward(*tensors[count:])
        ctx.set_materialize_grads(False)
        return tuple(result.detach() for result in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        needs = ctx.needs_input_grad[3 + len(grads) :]
        if not torch.is_grad_enabled() or all(grad is None for grad in grads):
            return None, None, None, *grads, *[None] * len(needs)
        aliases = [t.view_as(t) for t in ctx.saved_tensors]
        with torch.autocast(aliases[0].device.type, ctx.lowered, enabled=ctx.lowered is not None):
            pairs = [
                (end, grad) for end, grad in zip(ctx.ours(aliases), grads, strict=True) if grad is not None
            ]
        wanted = [t for t, need in zip(aliases, needs, strict=True) if need]
        ends, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(ends, wanted, seeds, create_graph=True, allow_unused=True))
        return *[None] * (3 + len(grads)), *[next(found) if need else None for need in needs]


def few_halves(x: Tensor) -> bool:
    """On a CPU our kernels first widen half-precision weights, which a few rows cannot repay."""
    few = x.is_cpu and x.dtype in HALVES and x.dim() > 0 and x.numel() <= FEW_ROWS * x.shape[-1]
    return few and autocast_dtype(x, "cpu") is None


def cell_goes_to_torch(x: Tensor, hidden_size: int, frozen: bool) -> bool:
    """On a GPU, torch's step is three launches from C++, which our step kernels cannot beat from Python.
    Under autocast ours is always used, because it keeps the cell state in float32."""
    if not allowed() or autocast_dtype(x, x.device.type) is not None:
        return False
    return (few_halves(x) and not frozen if x.is_cpu else hidden_size > RESIDENT_HIDDEN) or no_kernels(x)
