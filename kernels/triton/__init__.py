"""Triton kernels and their launchers.

Sizes of weights are compile-time constants. T, B, Q, S and the step are not, and are kept out of Triton's
specialisation too, so a new batch compiles nothing. Arrays travel in named tuples, where None removes the
code that would use one.
"""
