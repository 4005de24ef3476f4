"""Sizes that are known only at run time.

Each is stood for by a prime that is larger than any real size. Products of sizes, as in strides and
reshapes, are then plain integers, and factorising gives the symbols back.
"""

from collections.abc import Mapping

BATCH = 2**107 - 1
SOURCES = (2**127 - 1, 2**89 - 1)  # a cell may attend over two sequences
SYMBOLS = (BATCH, *SOURCES)

Shape = tuple[int, ...]
Values = Mapping[int, int]  # a real size for each symbol


def evaluate(size: int, values: Values) -> int:
    known = 1  # kept apart, since under `torch.compile` a value may be a symbol of torch's own
    for symbol, value in values.items():
        while size and size % symbol == 0:
            size, known = size // symbol, known * value
    return size * known


def concrete(shape: Shape, values: Values) -> Shape:
    return tuple(evaluate(size, values) for size in shape)


def varies(size: int) -> bool:
    return size != 0 and any(size % symbol == 0 for symbol in SYMBOLS)


def text(size: int) -> str:
    """As a C expression over S0 and S1."""
    factors = []
    for number, symbol in enumerate(SOURCES):
        while size and size % symbol == 0:
            size //= symbol
            factors.append(f"S{number}")
    return " * ".join(factors if size == 1 and factors else [str(size), *factors])
