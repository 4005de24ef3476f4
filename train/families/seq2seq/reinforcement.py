"""Policy gradient on conversations between two copies of a dialogue model (Li et al. 2016).

The model that training started from judges each reply a to a turn q. With N for a number of tokens:

    ease of answering  r1 = -mean over the dull replies s of log p(s | a) / N_s
    new information    r2 = -log of the largest cosine of a's encoding with that of a recent turn
    coherence          r3 = log p(a | q) - log p(a), which is log p(q | a) - log p(q)

Each is scaled to the same spread before it is weighted. The paper's coherence also has log p(a | q) / N_a,
which a reply can raise by looping. Here a cost for drifting from the judge keeps the language intact.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.search import search
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.decoding import SlotComplete
from rnnlg_cuda.families.seq2seq.generation import PairBundle, conditioner
from rnnlg_cuda.text import EOS, UNK, Ids
from rnnlg_cuda.text.turns import Turns
from train.engine.objectives import LossFunction, Plan
from train.families.seq2seq.examples import encode
from train.families.seq2seq.simulation import is_dull, openings, simulate, simulated_figures

WEIGHTS = (0.1, 0.4, 0.5)  # for r1, r2 and r3, chosen on validation data
DRIFT = 0.1  # the cost of each nat by which a reply has become likelier than it is to the judge
DULL_REPLIES = 8
RECENT = 4  # turns that a reply should not repeat
LEAST_COSINE = 0.5  # below this r2 gains no more, or a reply with no content would earn the most
ROLLOUTS = 4  # conversations from each opening. Each one's baseline is the mean return of the others
TURNS = (2, 5)  # simulated replies in a conversation, at the start of training and at its end
DISCOUNT = 0.5
LONGEST_REPLY = 30
MOST_STEPS = 40  # in an epoch
ANCHOR = 0.25  # the weight of the likelihood of real replies, which keeps the language intact

Context = tuple[Ids, ...]


def dull_replies(dialogues: Sequence[Turns]) -> list[str]:
    """The commonest generic replies, or where a corpus has too few, its commonest of any kind."""
    counts = Counter(turn for turns in dialogues for turn in turns[1:])
    return sorted(counts, key=lambda turn: (not is_dull(turn), -counts[turn]))[:DULL_REPLIES]


@torch.no_grad()
def rewards(judge: TextGenerator, dull: Sequence[Ids], histories: Sequence[Context]) -> np.ndarray:
    """(3,N), for the last turn of each history."""

    def log_p(conditions: Sequence[Context], sentences: Sequence[Ids]) -> np.ndarray:
        return -Sentences(judge, conditions, sentences).nll(judge)

    def encoding(back: int) -> Tensor:
        """The opening stands for any turn before it."""
        return judge.encoding(judge.inputs([(h[-1 - back :][0],) for h in histories]))

    a = [h[-1] for h in histories]
    answers = log_p([(reply,) for reply in a for _ in dull], [*dull] * len(a)).reshape(len(a), -1)
    ease = -(answers / [len(reply) + 1 for reply in dull]).mean(axis=1)
    turns = torch.stack(list(map(encoding, range(RECENT + 1))))
    cosine = cosine_similarity(turns[:1], turns[1:], dim=2).amax(dim=0).clamp(min=LEAST_COSINE)
    coherence = log_p([h[-2:-1] for h in histories], a) - log_p([()] * len(a), a)
    return np.stack([ease, -np.log(cosine.double().cpu().numpy()), coherence])


def combined(parts: np.ndarray, replies: Sequence[Ids]) -> np.ndarray:
    """A reply that had to be cut off, as a looping one is, gets the worst reward."""
    gained = np.array(WEIGHTS) @ (parts / (parts.std(axis=1, keepdims=True) + 1e-6))
    return np.where([len(reply) + 1 >= LONGEST_REPLY for reply in replies], gained.min(), gained)


def advantages(gained: np.ndarray) -> np.ndarray:
    """For rewards (turns, openings, rollouts): each discounted return less its baseline."""
    returns = gained.copy()
    for turn in reversed(range(len(returns) - 1)):
        returns[turn] += DISCOUNT * returns[turn + 1]
    return returns - (returns.sum(axis=2, keepdims=True) - returns) / (returns.shape[2] - 1)


class Reinforcement:
    """A row is an opening. Its conversations are simulated within `loss`, by the weights as they then are."""

    repeatable, together, figure = False, 1, "negated simulated turns"
    row_size: float | None = None

    def __init__(
        self,
        bundle: PairBundle,
        judge: TextGenerator,
        losses: LossFunction,
        splits: tuple[Sequence[Turns], Sequence[Turns]],
        batch_size: int,
    ) -> None:
        """`bundle` holds only the network that learns."""
        self.bundle, self.network, self.judge, self.losses = bundle, bundle.networks[0], judge, losses
        (train, self.valid), lexicon, self.made = splits, bundle.codec.target, conditioner(bundle)
        self.openings = [lexicon.recognise(text)[-LONGEST_REPLY:] for text in openings(train)]
        self.dull = [lexicon.encode(text)[:LONGEST_REPLY] for text in dull_replies(train)]
        self.real = Sentences(self.network, *encode(bundle, train))
        self.size = min(len(self.openings), math.ceil(batch_size / ROLLOUTS))
        self.steps = min(MOST_STEPS, len(self.openings) // self.size)

    def plan(self, rng: np.random.Generator) -> Plan:
        chosen = rng.permutation(len(self.openings))[: self.steps * self.size]
        return [(rows, ()) for rows in np.split(chosen, self.steps)]

    def real_tokens(self, rows: np.ndarray) -> int | None:
        return None

    def loss(self, rows: Tensor, *shape: int, real_tokens: int | None = None) -> Tensor:
        turns = TURNS[0] + int(float(self.network.progress) * (TURNS[1] - TURNS[0] + 1))
        histories: list[Context] = [(self.openings[row],) for row in rows.tolist() for _ in range(ROLLOUTS)]
        states, contexts = list[Context](), list[Context]()
        for _ in range(turns):
            read = [self.made.window(history, lambda ids: ids) for history in histories]
            histories = [(*h, reply) for h, reply in zip(histories, self._sampled(read), strict=True)]
            states, contexts = states + histories, contexts + read
        said = Sentences(self.network, contexts, replies := [state[-1] for state in states])
        nll = self._nll(said, np.arange(len(said)))
        drift = Sentences(self.judge, contexts, replies).nll(self.judge) - nll.detach().double().cpu().numpy()
        gained = combined(rewards(self.judge, self.dull, states), replies) - DRIFT * drift
        better = advantages(gained.reshape(turns, len(rows), ROLLOUTS)).ravel()
        real = self._nll(self.real, torch.randint(len(self.real), (len(histories),)).numpy())
        return (nll * nll.new_tensor(better / (better.std() + 1e-6))).mean() + ANCHOR * real.mean()

    def _nll(self, sentences: Sentences, rows: np.ndarray) -> Tensor:
        batch = sentences.batch(torch.from_numpy(rows).to(sentences.device), *sentences.shape(rows))
        return self.losses(batch).nll

    @torch.no_grad()
    def _sampled(self, contexts: Sequence[Context]) -> list[Ids]:
        options = replace(self.bundle.decoding, decode="sample", max_length=LONGEST_REPLY)
        known = SlotComplete([{}] * len(contexts), [UNK], len(self.network.words), EOS)
        seeds = torch.randint(2**62, (len(contexts),)).tolist()
        found = search(Ensemble([self.network], contexts), options, 1, known, seeds, False)
        return [reply.tokens for (reply,) in found]

    def validate(self) -> float:
        return -simulated_figures(simulate(Neural(self.bundle, False), self.valid))["simulated_turns"]
