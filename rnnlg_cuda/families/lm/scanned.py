"""Layers of any cell, for `lm --cell`."""

from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.core.layers import Dense
from rnnlg_cuda.core.network import Tensors
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.named_cells import cell_class
from rnnlg_cuda.nn.scan import BuiltInScan, Scan, initial_state
from rnnlg_cuda.scan import loop, trees


class ScanStack(torch.nn.Module):
    """As `Stack`, but the state is one tensor (B,·) that holds every layer's, side by side."""

    def __init__(self, cell: str, H: int, layers: int) -> None:
        super().__init__()
        make, self.H = cell_class(cell), H
        self.is_the_persons = ":" in cell
        scan = Scan if self.is_the_persons else BuiltInScan
        self.layers, self.projections = torch.nn.ModuleList(), torch.nn.ModuleList()
        self.patterns = []  # for each layer, a state of one row
        for _ in range(layers):
            try:
                layer, x = scan(make(H, H)).eval(), torch.zeros(1, H)
                with torch.no_grad():
                    state = initial_state(layer.cell, x)
                    self.patterns.append(_pattern(state))
                    output, *_ = loop.split(layer.cell(x, state), state, 0)
                    _, width = output.shape
            except Exception as error:  # the person's own code, which may raise anything
                raise InputError(
                    f"{cell} must be built from (input_size, hidden_size), have initial_state(x), and take "
                    f"(x, state) to a new state whose first tensor is (B,·), or to (output, state): "
                    f"{type(error).__name__}: {error}"
                ) from error
            self.layers.append(layer)
            self.projections.append(torch.nn.Identity() if width == H else Dense(width, H))

    def zeros(self, like: Tensor, B: int) -> Tensors:
        """The initial state. Each cell is asked at every call, since it may be learning its own."""
        states = [initial_state(layer.cell, like.new_zeros(B, self.H)) for layer in self.layers]
        return (_side_by_side(states, like),)

    def forward(
        self, x: Tensor, lengths: Tensor | None, state: Tensors, masks: Tensor
    ) -> tuple[Tensor, Tensors]:
        patterns = trees.tensors_in(self.patterns)
        parts = state[0].split([pattern.numel() for pattern in patterns], dim=1)
        shaped = (
            (part if like.is_floating_point() else part.to(like.dtype)).reshape(-1, *like.shape[1:])
            for part, like in zip(parts, patterns, strict=True)
        )
        lasts = []
        for i, own in enumerate(trees.with_tensors(self.patterns, shaped)):
            x, last = self.layers[i](x * masks[:, i - 1] if i else x, own, lengths=lengths)
            x = self.projections[i](x)
            lasts.append(trees.matched(own, last))
        return x, (_side_by_side(lasts, state[0]),)


def _pattern(state: Any) -> Any:
    """A search reorders the rows of one float tensor, so the whole state must fit into that."""
    for leaf in trees.leaves(state):
        if leaf is not None and not (
            isinstance(leaf, Tensor) and (leaf.is_floating_point() or leaf.dtype == torch.bool)
        ):
            kind = getattr(leaf, "dtype", type(leaf).__name__)
            raise TypeError(f"a language model's state holds float or boolean tensors, not {kind}")
    return trees.with_tensors(state, (torch.zeros_like(t.detach()) for t in trees.tensors_in(state)))


def _side_by_side(states: Any, like: Tensor) -> Tensor:
    return torch.cat([t.reshape(len(t), -1).to(like) for t in trees.tensors_in(states)], dim=1)
