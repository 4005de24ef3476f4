"""The pointer-generator (See et al. 2017): each token is generated, or copied from where attention lies.

    p(w) = g_0 p_vocabulary(w) + Σ_j α_j (g_1 [w is source token j after a space] + g_2 [w is token j alone])

A token that only the source has gets an id from V upwards, and is read back as the unknown word. The input

copies  (B,2,S')  holds the two ids of each source token. S' ≥ S is a multiple of `BUCKET`
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import ops
from rnnlg_cuda.core.dataset import bucketed
from rnnlg_cuda.core.layers import Dense
from rnnlg_cuda.core.network import Inputs, Losses, Tensors, dropped
from rnnlg_cuda.core.texts import padded
from rnnlg_cuda.core.tokens import Batch, Unrolled
from rnnlg_cuda.decoding.problem import Logits
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.seq2seq.conditions import Copying
from rnnlg_cuda.families.seq2seq.options import Seq2seqArchitecture
from rnnlg_cuda.families.seq2seq.seq2seq import Seq2seq
from rnnlg_cuda.text import UNK, Sizes

FLOOR = 1e-30  # added to a probability, so that its logarithm is finite


def places(conditions: Sequence[Copying]) -> int:
    """S'. A step's logits are V + 2 S' wide."""
    return bucketed(max(1, *(sum(len(turn) + 1 for turn in one.turns) for one in conditions)))


class Pointer(Seq2seq):
    def __init__(self, sizes: Sizes, architecture: Seq2seqArchitecture) -> None:
        if architecture.attention == "none":
            raise InputError("--copy points with the attention, so it cannot go with --attention none")
        super().__init__(sizes, architecture)
        self.gate = Dense(self.hidden, 3)

    def inputs(self, conditions: Sequence[Any]) -> Inputs:
        runs = [self.joined(turns) for one in conditions for turns in (one.spaced, one.alone)]
        copies = padded(runs, places(conditions))[0].view(len(conditions), 2, -1)
        return super().inputs([one.turns for one in conditions]) | {"copies": copies.to(self.device)}

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        state, context = super().start(inputs)
        return state, (*context, inputs["copies"].long())

    def run(
        self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors
    ) -> Unrolled:
        return self.decoder(x, lengths, state, context[:-1])

    def start_search(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        """The context ends with the copies (B,S,2), and a zero for each id from V upwards."""
        state, (*context, copies) = self.start(inputs)
        own = copies[:, :, : context[1].shape[1]].transpose(1, 2)
        return state, (*context, own, self.words.new_zeros(len(copies), 2 * copies.shape[2]))

    def context_axes(self) -> Sequence[str]:
        return *super().context_axes(), "BS", "BR"

    def _known(self, ids: Tensor) -> Tensor:
        return ids.masked_fill(ids >= len(self.words), UNK)

    def _shares(self, unrolled: Unrolled) -> tuple[Tensor, Tensor]:
        """The probability (T,B) of generating, and that (T,B,2,S) of each copy."""
        assert unrolled.trace is not None
        gates = self.gate(unrolled.y).to(self.words.dtype).softmax(dim=2)
        return gates[:, :, 0], gates[:, :, 1:, None] * unrolled.trace[:, :, None]

    def read(self, batch: Batch, start: tuple[Tensors, Tensors] | None = None) -> Unrolled:
        return super().read(batch._replace(words=self._known(batch.words)), start)

    def losses(self, batch: Batch) -> Losses:
        unrolled, targets = self.read(batch), batch.targets
        y = dropped(unrolled.y, batch.inputs, "mask_y")
        costs = ops.output_loss(y, *self.output_layer(), self._known(targets), real_tokens=batch.real_tokens)
        generating, copying = self._shares(unrolled)
        right = batch.inputs["copies"][:, :, : copying.shape[3]] == targets[:, :, None, None]
        p = generating * (-costs).exp() * (targets < len(self.words)) + (copying * right).sum(dim=(2, 3))
        return Losses(-((p + FLOOR).log() * (targets >= 0)).sum(dim=0))

    def step(self, words: Tensor, state: Tensors, *context: Tensor) -> tuple[Logits, Tensors]:
        words, (copies, blank), V = self._known(words)[None], context[-2:], len(self.words)
        unrolled = self.run(embedding(words, self.words), words, None, state, context[:-1])
        (generating,), (copying,) = self._shares(unrolled)
        ids, shares = copies.flatten(1), copying.transpose(1, 2).flatten(1)
        known = generating[:, None] * self.logits(unrolled.y[0]).softmax(dim=1)
        known = known.scatter_add(1, ids.clamp(max=V - 1), shares * (ids < V))
        others = blank.scatter_add(1, (ids - V).clamp(min=0), shares * (ids >= V))
        return ((known + FLOOR).log(), (others + FLOOR).log()), unrolled.state
