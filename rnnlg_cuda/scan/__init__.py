"""The compiler behind `nn.Scan`. `docs/adding-a-cell.md` follows a cell through it.

frontend → graph → planning → emitters. The files beside them find a call's kernel, and run it.
"""
