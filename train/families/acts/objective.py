"""Discriminative training (Wen et al. 2016): the expected reward of the model's own candidates.

    reward = sentence BLEU - 0.3 · slot errors        weight ∝ P^(γ / length)

Each epoch decodes every distinct act of the training split afresh. Rewards are taken on delexicalised
text, against all of the act's training sentences.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.tokens import TokenGenerator
from rnnlg_cuda.families.acts.generation import best_sentences, propose
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.ranking import faults, problems_of
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.text import Ids
from train.engine.objectives import LossFunction, Plan, batches_by_length
from train.engine.tokens import Encoded
from train.families.acts.options import ActRecipe
from train.scoring.bleu import References, sentence_bleu

ERROR_WEIGHT = 0.3
VALIDATED = 5  # outputs of each held-out act that count, as on the benchmark


class Rewards:
    """A split's distinct meanings, how often each occurs, and the reward of any sentence for one."""

    def __init__(self, codec: Codec, split: Encoded) -> None:
        groups: dict[Meaning, list[Sequence[int]]] = defaultdict(list)
        for meaning, sentence in zip(*split, strict=True):
            groups[meaning].append(sentence)
        self.meanings, self.counts = list(groups), np.array([len(group) for group in groups.values()])
        references = [References(group) for group in groups.values()]

        @cache
        def of(index: int, sentence: Ids) -> float:
            if codec.checker:
                errors = faults(problems_of(codec, self.meanings[index], sentence))
            else:
                errors = codec.slot_errors(self.meanings[index], sentence).total
            return sentence_bleu(sentence, references[index]) - ERROR_WEIGHT * errors

        self.of = of


class Discriminative:
    repeatable, figure = False, "negated reward"
    row_size: float | None = 1.0

    def __init__(
        self,
        network: TokenGenerator,
        losses: LossFunction,
        codec: Codec,
        splits: tuple[Encoded, Encoded],
        recipe: ActRecipe,
        decoding: ActDecoding,
        graphs: bool = True,
    ) -> None:
        self.network, self.losses, self.codec, self.recipe = network, losses, codec, recipe
        self.decoding, self.graphs = replace(decoding, decode="beam"), graphs
        self.together = decoding.candidates
        self.train, self.valid = (Rewards(codec, split) for split in splits)
        # A common act is visited more often, though not in full proportion.
        self.visits = np.repeat(
            np.arange(len(self.train.counts)), np.ceil(np.sqrt(self.train.counts)).astype(int)
        )
        self.steps = math.ceil(len(self.visits) / recipe.batch_size)

    def plan(self, rng: np.random.Generator) -> Plan:
        meanings, K = self.train.meanings, self.decoding.candidates
        found = [
            [hypothesis.tokens for hypothesis in one]
            for one in propose([self.network], self.codec, meanings, self.decoding, self.graphs)
        ]
        # Each act has K rows. Spare ones hold an empty sentence, which has no weight.
        candidates = [[*one, *[()] * (K - len(one))] for one in found]
        owners = [meaning for meaning in meanings for _ in range(K)]
        self.sentences = Sentences(self.network, owners, [ids for one in candidates for ids in one])
        rewards = [
            [self.train.of(index, ids) if ids else 0 for ids in one] for index, one in enumerate(candidates)
        ]
        self.rewards = self.network.words.new_tensor(rewards).flatten()
        longest = self.sentences.host_lengths.reshape(-1, K).max(axis=1)
        batches = [
            self.visits[rows] for rows in batches_by_length(longest[self.visits], self.recipe.batch_size, rng)
        ]
        return [((acts[:, None] * K + np.arange(K)).ravel(), (int(longest[acts].max()),)) for acts in batches]

    def real_tokens(self, rows: np.ndarray) -> int | None:
        return self.sentences.real_tokens(rows)

    def loss(self, rows: Tensor, *shape: int, real_tokens: int | None = None) -> Tensor:
        batch = self.sentences.batch(rows, *shape, real_tokens=real_tokens)
        # The toolkit's length counts both boundary tokens.
        sharpened = -self.recipe.gamma * self.losses(batch).nll / (batch.lengths + 1)
        sharpened = sharpened.masked_fill(batch.lengths == 1, torch.finfo(sharpened.dtype).min)
        weights = sharpened.view(-1, self.decoding.candidates).softmax(dim=1)
        return -(weights * self.rewards[rows].view_as(weights)).sum(dim=1).mean()

    def validate(self) -> float:
        ranked = best_sentences([self.network], self.codec, self.valid.meanings, self.decoding, self.graphs)
        means = [
            np.mean([self.valid.of(index, ids) for ids in one[:VALIDATED]])
            for index, one in enumerate(ranked)
        ]
        return -float(np.average(means, weights=self.valid.counts))
