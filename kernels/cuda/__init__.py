"""CUDA C++ kernels and their launchers. CuPy compiles and launches them, and is imported at first use."""
