"""Gives a cell, as it runs in PyTorch, the random numbers that its exported step draws."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.exporting.model import Model
from rnnlg_cuda.ops.torch_private import TorchDispatchMode
from rnnlg_cuda.scan.frontend.record import REWRITTEN
from rnnlg_cuda.scan.frontend.substitutes import Substituting
from rnnlg_cuda.scan.sizes import Values, concrete

INCREMENT = 0x9E3779B97F4A7C15
# The functional operator for each one that works in place, where its name does not say.
FUNCTIONAL = {
    ("bernoulli_", "float"): ("bernoulli", "p"),
    ("normal_", "default"): ("normal_functional", "default"),
}


def _uniform(stream: int, count: int) -> Tensor:
    """As the prelude's `next_uniform`."""
    z = np.uint64(stream) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(INCREMENT)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return torch.from_numpy(((z ^ z >> np.uint64(31)) >> np.uint64(40)).astype(np.float32)) / 2**24


class _Replaying(TorchDispatchMode):
    def __init__(self, drawn: dict[Any, list[Tensor]]) -> None:
        super().__init__()
        self.drawn = drawn

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, overload, kwargs = op.overloadpacket.__name__, op._overloadname, kwargs or {}
        key = FUNCTIONAL.get((name, overload), (name.removesuffix("_"), overload))
        if key not in REWRITTEN:
            return op(*args, **kwargs)
        (kind, finish), tensors = REWRITTEN[key], [arg for arg in args if isinstance(arg, Tensor)]
        if tensors:
            shape = torch.broadcast_shapes(*(t.shape for t in tensors))
        else:
            shape = next(arg for arg in args if isinstance(arg, list))
        share = None
        if kind == "bernoulli":
            share = args[1] if len(args) > 1 else 0.5  # the dispatcher leaves out a default
        found = finish(self.drawn[kind, tuple(shape), share].pop(0), *args)
        if name.endswith("_"):
            return args[0].copy_(found)
        return found.to(kwargs.get("dtype") or (tensors[0] if tensors else found).dtype)


@contextmanager
def drawing_as_exported(model: Model, stream: int, sizes: Values) -> Iterator[None]:
    """For one step, before which the state's `random` is `stream`."""
    drawn = defaultdict(list)
    for _, kind, symbolic, share in model.draws:
        shape = concrete(symbolic, sizes)
        values = _uniform(stream, math.prod(shape) * (2 if kind == "randn" else 1))
        stream = (stream + len(values) * INCREMENT) % 2**64
        if kind == "randn":
            values = (-2 * (1 - values[::2]).log()).sqrt() * (2 * math.pi * values[1::2]).cos()
        drawn[kind, shape, share].append((values if share is None else (values < share).float()).view(shape))
    with _Replaying(drawn), Substituting(widened=False):
        yield
