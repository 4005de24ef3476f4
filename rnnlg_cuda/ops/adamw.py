"""AdamW with a clipped gradient norm: one kernel on a CPU, and torch's own fused ones elsewhere."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cpu import adamw as launcher
from rnnlg_cuda.ops import plans
from rnnlg_cuda.ops.torch_private import foreach_div, foreach_norm, fused_adamw_, lacking

BETAS, EPSILON, MAX_NORM = (0.9, 0.999), 1e-8, 5.0


class AdamW:
    """No step waits for the device. `rate` is a tensor to fill, so that a CUDA graph sees it change."""

    def __init__(self, parameters: Sequence[Tensor], weight_decay: float) -> None:
        self.parameters, self.weight_decay = list(parameters), weight_decay
        if any(p.dtype != parameters[0].dtype or not p.is_contiguous() for p in parameters):
            raise ValueError("parameters must be contiguous and of one dtype")
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = parameters[0].new_zeros((), dtype=torch.float32)
        self.rate, self._decay = torch.zeros_like(self.steps), torch.full_like(self.steps, weight_decay)

    def state(self) -> dict[str, Tensor]:
        moments = {"mean": self.means, "square": self.squares}
        return {"steps": self.steps} | {
            f"{kind}.{i}": t for kind, ts in moments.items() for i, t in enumerate(ts)
        }

    def step(self, gradients: Sequence[Tensor]) -> None:
        """`gradients` are as `torch.autograd.grad` gives them."""
        gradients = [gradient.contiguous() for gradient in gradients]
        if plans.use_cpu_kernel(self.parameters[0]):
            groups = list(zip(self.parameters, gradients, self.means, self.squares, strict=True))
            launcher.step(groups, self.rate, self._decay, self.steps)
            return
        with torch.no_grad():
            self.steps += 1
            (self._step_plainly if lacking("optimiser") else self._step_by_torch)(gradients)

    def _step_by_torch(self, gradients: Sequence[Tensor]) -> None:
        """torch.optim's kernel without its class, which is slow both to import and to step."""
        # Two biases may share one gradient tensor, so it is not scaled in place.
        clipped = foreach_div(gradients, _excess(foreach_norm(gradients)))
        fused_adamw_(
            self.parameters, clipped, self.means, self.squares, [], [self.steps] * len(gradients),
            lr=self.rate, beta1=BETAS[0], beta2=BETAS[1], weight_decay=self.weight_decay, eps=EPSILON,
            amsgrad=False, maximize=False,
        )  # fmt: skip

    def _step_plainly(self, gradients: Sequence[Tensor]) -> None:
        excess = _excess([gradient.norm() for gradient in gradients])
        for parameter, gradient, mean, square in zip(
            self.parameters, gradients, self.means, self.squares, strict=True
        ):
            mean.lerp_(gradient / excess, 1 - BETAS[0])
            square.lerp_((gradient / excess).square(), 1 - BETAS[1])
            deviation = (square / (1 - BETAS[1] ** self.steps)).sqrt() + EPSILON
            parameter -= self.rate * (
                self.weight_decay * parameter + mean / (1 - BETAS[0] ** self.steps) / deviation
            )


def _excess(norms: Sequence[Tensor]) -> Tensor:
    """By how much gradients with these norms must be divided."""
    return (torch.linalg.vector_norm(torch.stack(list(norms))) / MAX_NORM).clamp_(min=1)
