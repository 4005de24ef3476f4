"""One step of AdamW (Loshchilov and Hutter 2019), after clipping the norm of all gradients together."""

import numpy as np

from rnnlg_cuda.reference.functions import Array

BETA1, BETA2, EPSILON, MAX_NORM = 0.9, 0.999, 1e-8, 5.0


def adamw(
    weights: list[Array],
    gradients: list[Array],
    means: list[Array],
    squares: list[Array],
    step: int,
    rate: float,
    decay: float,
) -> None:
    """Updates weights, means and squares in place. `step` counts from 1."""
    shrink = max(1, np.sqrt(sum((gradient**2).sum() for gradient in gradients)) / MAX_NORM)
    for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
        mean += (1 - BETA1) * (gradient / shrink - mean)
        square += (1 - BETA2) * ((gradient / shrink) ** 2 - square)
        weight *= 1 - rate * decay
        weight -= rate * mean / (1 - BETA1**step) / (np.sqrt(square / (1 - BETA2**step)) + EPSILON)
