"""The CPU back end: C++ with SIMD and OpenMP threads, compiled at first use. It computes in float32."""

from rnnlg_cuda.kernels.cpu.library import problem

HALF_PRECISION = False

__all__ = ["HALF_PRECISION", "problem"]
