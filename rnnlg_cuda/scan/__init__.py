"""The compiler behind `nn.Scan`. `docs/adding-a-cell.md` follows a cell through it.

frontend → graph → planning → emitters → execution. `compiler.py` finds a call's kernel, `kernel.py` takes a
step through those stages, and the other files here serve them all.
"""
