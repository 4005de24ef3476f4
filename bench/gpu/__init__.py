"""`python -m bench gpu`: the most that can be learnt from a card in ten minutes. See `docs/gpu.md`.

The command's own process launches no kernel. Each part works in child processes, so that a crash or a hang
costs one result and leaves its traceback.
"""
