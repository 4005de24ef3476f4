"""Rules for complex numbers, each of which the graph holds as two floats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rnnlg_cuda.scan.graph import moving, reducing
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.elementwise import exp, log
from rnnlg_cuda.scan.graph.nodes import Node, apply, where

# These do the same to each part.
LINEAR = (
    *(
        "view",
        "_unsafe_view",
        "reshape",
        "squeeze",
        "unsqueeze",
        "expand",
        "clone",
        "alias",
        "slice",
        "select",
    ),
    *(
        "split",
        "unsafe_split",
        "split_with_sizes",
        "unbind",
        "t",
        "transpose",
        "permute",
        "flip",
        "roll",
        "repeat",
    ),
    *("index", "index_select", "gather", "sum", "mean", "cumsum", "neg", "detach"),
)


@dataclass(frozen=True)
class Complex:
    real: Node
    imag: Node

    def __iter__(self) -> Any:
        return iter((self.real, self.imag))


def lift(value: Any) -> Complex:
    if isinstance(value, Complex):
        return value
    if isinstance(value, complex):
        return Complex(g.lift(value.real), g.lift(value.imag))
    real = g.cast(value, g.FLOAT)
    return Complex(real, g.zeros(real))


def _add(a: Any, b: Any, alpha: Any = 1) -> Complex:
    return Complex(*map(Node.__add__, lift(a), lift(b) if alpha == 1 else _times(b, alpha)))


def _times(a: Any, b: Any, product: Callable[[Any, Any], Node] = Node.__mul__) -> Complex:
    if not isinstance(b, Complex | complex):
        return Complex(*(product(part, b) for part in lift(a)))
    if not isinstance(a, Complex | complex):
        return Complex(*(product(g.lift(a), part) for part in lift(b)))
    (p, q), (r, s) = lift(a), lift(b)
    if g.constant(q) == 0:  # a real number that was converted
        return _times(p, b, product)
    return Complex(product(p, r) - product(q, s), product(p, s) + product(q, r))


def _div(a: Any, b: Any) -> Complex:
    if not isinstance(b, Complex | complex):
        return Complex(*(part / b for part in lift(a)))
    size = _abs(lift(b))  # divided by twice, since its square could overflow
    return _div(_times(a, _div(_conj(lift(b)), size)), size)


def _conj(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def _abs(z: Complex) -> Node:
    return reducing.hypot(z.real, z.imag)


def _polar(size: Node, angle: Node) -> Complex:
    return Complex(size * apply("cos", angle), size * apply("sin", angle))


def _as_real(z: Complex) -> Node:
    return moving.joined([moving.unsqueezed(part, -1) for part in z], -1)


def _as_complex(x: Node) -> Complex:
    return Complex(*(g.reshape(moving.sliced(x, -1, k, k + 1), x.shape[:-1]) for k in (0, 1)))


def _joined(rule: Callable[..., Node]) -> Callable[..., Complex]:
    return lambda pieces, *rest: Complex(
        *(rule(parts, *rest) for parts in zip(*map(lift, pieces), strict=True))
    )


def _linear(rule: Callable[..., Any]) -> Callable[..., Any]:
    def on_each_part(z: Complex, *args: Any, **named: Any) -> Any:
        real, imag = (rule(part, *args, **named) for part in z)
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    return on_each_part


def rules(real: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Given those for real numbers."""
    return {
        **{name: _linear(real[name]) for name in LINEAR},
        **{name: _joined(real[name]) for name in ("cat", "stack")},
        **{
            name: real[name]
            for name in ("to", "_to", "zeros_like", "new_zeros", "ones_like", "new_ones", "copy")
        },
        **dict.fromkeys(("_conj", "conj_physical", "_conj_physical"), _conj),
        **dict.fromkeys(("mm", "bmm"), lambda a, b: _times(a, b, g.matmul)),
        "addmm": lambda start, a, b: _add(start, _times(a, b, g.matmul)),
        "add": _add,
        "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
        "rsub": lambda a, b, alpha=1: _add(b, a, -alpha),
        "mul": _times,
        "div": _div,
        "reciprocal": lambda z: _div(1, z),
        "exp": lambda z: _polar(exp(z.real), z.imag),
        "log": lambda z: Complex(log(_abs(z)), apply("atan2", z.imag, z.real)),
        "abs": _abs,
        "angle": lambda z: apply("atan2", z.imag, z.real),
        "where": lambda mask, a, b: Complex(
            *(where(mask, p, q) for p, q in zip(lift(a), lift(b), strict=True))
        ),
        "complex": Complex,
        "polar": _polar,
        "view_as_real": _as_real,
        "view_as_complex": _as_complex,
    }
