"""What all kernels share: launch options, activations and optional loads."""

import triton
import triton.language as tl


def options(warps: int, registers: int) -> dict[str, int]:
    """Fusion's default differs between releases. With no register limit, ptxas spills to gain occupancy."""
    return {"num_warps": warps, "maxnreg": registers, "enable_fp_fusion": True}


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """An exponential that overflows gives 1/inf = 0, so this saturates without NaN."""
    return 1.0 / (1.0 + tl.exp(-x))


@triton.jit
def coarse_tanh(x: tl.tensor) -> tl.tensor:
    return 2.0 / (1.0 + tl.exp(-2.0 * x)) - 1.0


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Near zero `coarse_tanh` cancels, and the series keeps the relative error small."""
    s = x * x
    near = x + x * s * (-1.0 / 3 + s * (2.0 / 15 - s * (17.0 / 315)))
    return tl.where(s < 0.0625, near, coarse_tanh(x))


@triton.jit
def to_tf32(x: tl.tensor) -> tl.tensor:
    """To the nearest. Tensor cores would drop the last bits, and so shrink a state a little at every step."""
    rounded = (x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return tl.where(x == x, rounded.to(tl.float32, bitcast=True), x)


@triton.jit
def load(array: tl.tensor, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """In float32, and zero where the mask is false or the array is None."""
    if array is None:
        found = tl.zeros(at.shape, tl.float32)
    else:
        found = tl.load(array + at, mask, other=0.0).to(tl.float32)
    return found


@triton.jit
def length_of(lengths: tl.tensor, row: tl.tensor, limit: tl.tensor) -> tl.tensor:
    length = limit
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + row), 0), limit).to(tl.int32)
    return length


@triton.jit
def add_mass(top: tl.tensor, mass: tl.tensor, scores: tl.tensor) -> tl.tuple:
    """One round of a running softmax, in which Σ exp(scores so far) = mass · exp(top)."""
    new_top = tl.maximum(top, tl.max(scores, 0))
    shift = tl.where(new_top == -float("inf"), 0.0, new_top)
    return new_top, mass * tl.exp(top - shift) + tl.sum(tl.exp(scores - shift), 0)
