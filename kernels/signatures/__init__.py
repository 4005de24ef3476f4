"""What each operation takes and returns, on every back end. `reference/` gives the equations.

A module holds the named tuples `Inputs`, `Options` and `Outputs`; `OPERANDS`, the inputs that may be
in half precision; `shapes`, the shape that each input must have; and `empty_outputs`.
"""

Shape = tuple[int, ...]
