"""The intent, policy and generation networks of the task-oriented system (Wen et al. 2016).

    action = tanh(W intent + M[matches] + Σ_s α_s P[belief_s])

The weights α are all one, or else come from attention at each step. An LSTM reads the action with each word.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlg_cuda import nn
from rnnlg_cuda.models.layers import Dense, Stack
from rnnlg_cuda.models.network import Given, Tensors, embedding_table
from rnnlg_cuda.models.texts import TextWriter
from rnnlg_cuda.models.writer import Ran
from rnnlg_cuda.options import NdmLayout
from rnnlg_cuda.text import EOS, Sizes
from rnnlg_cuda.text.situation import MATCH_BINS, Cue


class Ndm(TextWriter):
    FAMILY, LAYOUT = "ndm", NdmLayout
    SPREAD = 0.3

    def __init__(self, sizes: Sizes, layout: NdmLayout) -> None:
        super().__init__(sizes, layout)
        H = self.hidden
        self.encoder, self.intent = Stack("lstm", H, H), Dense(H, H)
        self.beliefs, self.matches = embedding_table(sizes.classes, H), embedding_table(MATCH_BINS, H)
        attends = layout.attention == "additive"
        self.attentive = nn.AttentionDecoder(H, H, H, H, query_sees_input=True) if attends else None
        self.decoder = Stack("lstm", 2 * H, H, layers=0 if attends else 1)
        self.readout = Dense(2 * H, H)

    def given(self, conditions: Sequence[Cue]) -> Given:
        own = {"beliefs": [cue.beliefs for cue in conditions], "matches": [cue.matches for cue in conditions]}
        heard = self.as_sources([((*cue.heard, EOS),) for cue in conditions])
        return heard | {name: torch.tensor(rows, device=self.words.device) for name, rows in own.items()}

    def _policy(self, given: Given) -> tuple[Tensor, Tensor]:
        """The part of the action that needs no beliefs (B,H), and theirs (B,slots,H)."""
        intent = self.encoder(*self.embedded_sources(given, self.words))[1][0][:, 0]
        fixed = self.intent(intent) + embedding(given["matches"], self.matches)
        return fixed, embedding(given["beliefs"], self.beliefs)

    def encoding(self, given: Given) -> Tensor:
        """The action vector. With attention, the one for the first word."""
        fixed, beliefs = self._policy(given)
        if self.attentive is None:
            return (fixed + beliefs.sum(dim=1)).tanh()
        first = self.words[EOS].expand(1, len(fixed), -1)
        return self.attentive(first, beliefs, context_bias=fixed)[2][0][0]

    def start(self, given: Given) -> tuple[Tensors, Tensors]:
        if self.attentive is None:
            action = self.encoding(given)
            return self.decoder.zeros(action, len(action)), (action,)
        fixed, beliefs = self._policy(given)
        return (torch.zeros_like(fixed),) * 2, (fixed, beliefs, self.attentive.keys(beliefs))

    def run(self, x: Tensor, words: Tensor, lengths: Tensor | None, state: Tensors, context: Tensors) -> Ran:
        if self.attentive is None:
            action, weights = context[0].expand(len(x), -1, -1), None
            y, state = self.decoder(torch.cat([x, action], dim=2), lengths, state)
        else:
            fixed, beliefs, keys = context
            y, state, (action, weights) = self.attentive(
                x, beliefs, lengths, state=state, keys=keys, context_bias=fixed
            )
        return Ran(self.readout(torch.cat([y, action], dim=2)).tanh(), state, weights)
