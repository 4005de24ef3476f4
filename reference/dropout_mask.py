"""A dropout mask from a counter: element i is kept where a hash of i and the seed is large enough."""

import numpy as np

from rnnlg_cuda.reference.functions import Array


def dropout_mask(count: int, rate: float, seed: int) -> Array:
    """Each half of the 64-bit seed enters one of two rounds of multiply and xor-shift."""
    bits = np.arange(count, dtype=np.uint32)
    for key in (seed & 0xFFFFFFFF, seed >> 32):
        bits = (bits ^ np.uint32(key)) * np.uint32(0x9E3779B1)
        bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
        bits ^= bits >> 13
    return (bits >= int(rate * 2**32)) / (1 - rate)
