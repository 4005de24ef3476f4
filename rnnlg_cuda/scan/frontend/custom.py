"""A person's own `autograd.Function`, from the two graphs that Dynamo makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.scan.frontend.step import Probe
from rnnlg_cuda.scan.refusal import no_rule


@dataclass(frozen=True, eq=False)
class Custom:
    """`forward(*arguments)` gives the outputs and what it saves, for `backward(*grads, *saved)`."""

    forward: Callable[..., Any] = field(repr=False)
    backward: Callable[..., Any] = field(repr=False)
    constant: Sequence[int]  # the outputs that have no gradient

    def __call__(self, *arguments: Any, probe: Probe | None = None) -> Any:
        # Arithmetic on a float shows in the record only if it is a tensor.
        arguments = tuple(torch.scalar_tensor(a) if isinstance(a, float) else a for a in arguments)
        return _Function.apply(self, probe if torch.is_grad_enabled() else None, *arguments)

    def traced(
        self, probe: Probe, arguments: Sequence[Any], outputs: list[Any], saved: Sequence[Any]
    ) -> None:
        """Runs backward at once, on a seed, and relabels the output as having that derivative."""
        learnt = [i for i, y in enumerate(outputs) if i not in self.constant and y.is_floating_point()]
        if len(learnt) > 1:
            raise no_rule("an autograd.Function with more than one output that has a gradient")
        for i in learnt:
            seed = probe.relabelled(outputs[i], "seed", (outputs[i], arguments))
            shares = self.backward(*[seed if j == i else None for j in range(len(outputs))], *saved)
            outputs[i] = probe.relabelled(
                outputs[i], "custom", (self, i, arguments, outputs[i], seed, list(shares))
            )


# The second argument's value, with the first one's gradient.
STRAIGHT_THROUGH = Custom(lambda old, new: (new, ()), lambda grad: (grad, None), ())


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, custom: Custom, probe: Probe | None, *arguments: Any) -> Any:
        found, ctx.kept = custom.forward(*arguments)
        ctx.custom, outputs = custom, [found] if isinstance(found, Tensor) else list(found)
        # An output that were kept as it is would hold its own graph.
        outputs = [y.clone() for y in outputs]
        if probe is not None:
            custom.traced(probe, list(arguments), outputs, ctx.kept)
        ctx.mark_non_differentiable(*[outputs[i] for i in custom.constant])
        return outputs[0] if isinstance(found, Tensor) else tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, *ctx.custom.backward(*grads, *ctx.kept)
