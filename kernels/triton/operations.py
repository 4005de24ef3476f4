"""The elementwise operations of generated kernels that take more than an operator.

Integers are int64 and wrap round. A lane past the end of an array may hold anything, a divisor of zero too.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from rnnlg_cuda.kernels.triton.functions import sigmoid, tanh, to_tf32

__all__ = ["libdevice", "sigmoid", "tanh", "to_tf32"]


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x) + libdevice.log1p(tl.exp(-tl.abs(x)))


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(b == -1, 0 - a, a // tl.where((b == -1) | (b == 0), 1, b))


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """With the sign of a."""
    return a % tl.where((b == -1) | (b == 0), 1, b)


@triton.jit
def shift_left(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((b >= 0) & (b < 64), a << (b & 63), 0)


@triton.jit
def shift_right(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a >> tl.where((b >= 0) & (b < 64), b, 63)


@triton.jit
def to_bfloat16(x: tl.tensor) -> tl.tensor:
    """To the nearest even, on the bits, since sm_75 has no such conversion."""
    bits = x.to(tl.int32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
    return tl.where(x == x, rounded.to(tl.float32, bitcast=True), x)


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """NaN wins, as in PyTorch."""
    return tl.where((b > a) | (b != b), b, a)


@triton.jit
def largest(x: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Of floats. NaN wins, whereas `tl.max` skips it."""
    spoilt = tl.max((x != x).to(tl.int32), AXIS) != 0
    return tl.where(spoilt, float("nan"), tl.max(tl.where(x == x, x, float("-inf")), AXIS))
