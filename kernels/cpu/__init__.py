"""The CPU back end: C++ with SIMD and OpenMP threads, compiled at first use. It computes in float32."""
