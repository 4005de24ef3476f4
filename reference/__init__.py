"""The specification: every layer and model in plain NumPy, in float64, with manual backward passes.

A layer is a pair. `forward` returns its results and a cache; `backward` takes the cache and the
results' gradients, and returns the gradients of the inputs, under the inputs' names.

Sizes: B batch, T steps, I input, H hidden, G gates, D act features, S sources, A attention,
E source values, V vocabulary, K beam.
"""
