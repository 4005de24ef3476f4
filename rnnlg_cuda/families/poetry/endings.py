"""A line's form, with a further rule for its last character."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rnnlg_cuda.core.network import Tensors
from rnnlg_cuda.decoding.constraints import PureConstraint
from rnnlg_cuda.text import EOS, Ids


class Endings(PureConstraint):
    """A line of `length` tokens ends with one of its `endings`, and leaves one of them unused until then."""

    def __init__(
        self, form: PureConstraint, endings: Sequence[Ids], length: int, vocabulary_size: int
    ) -> None:
        self._form, self._length = form, length
        self.key, self.fixed = ("endings", form.key), 1 + form.fixed
        self._allowed = torch.zeros(len(endings), vocabulary_size, dtype=torch.bool)
        for row, tokens in zip(self._allowed, endings, strict=True):
            row[list(tokens)] = True

    def start(self, device: torch.device, max_length: int) -> Tensors:
        """After the form's own come the tokens and the endings that are left, and the tokens said."""
        allowed = self._allowed.to(device)
        left = torch.full((len(allowed), 1), self._length, device=device)
        said = torch.full((len(allowed), self._length), EOS, device=device)  # which is no ending
        return allowed, *self._form.start(device, max_length), left, allowed.sum(dim=1, keepdim=True), said

    def banned(self, state: Tensors, room: Tensor) -> Tensor:
        allowed, *form, left, unused, said = state
        free = allowed.scatter(1, said, False)
        return self._form.banned(tuple(form), room) | torch.where(free, (left > 1) & (unused == 1), left == 1)

    def advance(self, state: Tensors, tokens: Tensor) -> Tensors:
        (allowed, *form, left, unused, said), new = state, tokens[:, None]
        uses_one = allowed.gather(1, new) & (said != new).all(dim=1, keepdim=True)
        own = left - 1, unused - uses_one.long(), torch.cat([new, said[:, :-1]], dim=1)
        return allowed, *self._form.advance(tuple(form), tokens), *own
