"""AdamW with a clipped gradient norm and a one-cycle rate. No step waits for the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

BETAS, EPSILON, MAX_NORM, WARM_UP = (0.9, 0.999), 1e-8, 5.0, 0.3


def one_cycle(peak: float, progress: float) -> float:
    """Half a cosine up from a 25th of the peak, and half a cosine down to zero."""
    if progress < WARM_UP:
        return peak * (1 - 0.96 * (1 + math.cos(math.pi * progress / WARM_UP)) / 2)
    return peak * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


class AdamW:
    def __init__(self, parameters: Sequence[Tensor], weight_decay: float) -> None:
        self.parameters, self.weight_decay = list(parameters), weight_decay
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        # Tensors, so that a CUDA graph sees their current values.
        self.steps = torch.zeros((), device=parameters[0].device)
        self.rate = torch.zeros_like(self.steps)

    def state(self) -> dict[str, Tensor]:
        moments = {"mean": self.means, "square": self.squares}
        return {"steps": self.steps} | {
            f"{kind}.{i}": t for kind, ts in moments.items() for i, t in enumerate(ts)
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        gradients = [gradient.contiguous() for gradient in gradients]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        self.steps += 1
        # torch.optim's own kernel, without the optimiser class, which costs a second to import and more
        # time a step than the kernel does. It divides the gradients by `grad_scale`.
        torch._fused_adamw_(
            self.parameters, gradients, self.means, self.squares, [], [self.steps] * len(gradients),
            lr=self.rate, beta1=BETAS[0], beta2=BETAS[1], weight_decay=self.weight_decay, eps=EPSILON,
            amsgrad=False, maximize=False, grad_scale=(norm / MAX_NORM).clamp_(min=1).float(),
        )  # fmt: skip
