"""Tracks the beliefs, queries the database, and searches for a reply about the row in hand."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.dataset import SCORING_ROWS, SCORING_STEPS, spans
from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.network import Network
from rnnlg_cuda.core.search import in_batches, search_for, seed_of
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.decoding import SlotComplete
from rnnlg_cuda.decoding.consensus import by_consensus
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.ndm.codec import Domain
from rnnlg_cuda.families.ndm.options import NdmDecoding
from rnnlg_cuda.families.ndm.situation import Cue, Exchange, Situation, Update, asks_for_another
from rnnlg_cuda.families.ndm.tracker import Tracker
from rnnlg_cuda.families.ndm.truth import Contradictions, miscounts
from rnnlg_cuda.text import EOS, UNK, Ids
from rnnlg_cuda.text.turns import Turns

NdmBundle = Bundle[Domain, NdmDecoding]


class DialogueState(NamedTuple):
    """Where the latest exchange leaves things."""

    situation: Situation
    cue: Cue


# The dialogue that a network last had alone, and its state. In a chat the next one only adds an exchange.
_LATEST: WeakKeyDictionary[Network, tuple[Turns, DialogueState]] = WeakKeyDictionary()


def states_of(bundle: NdmBundle, inputs: Sequence[Turns]) -> list[DialogueState]:
    if len(inputs) != 1:
        start, found = Situation(bundle.codec), zip(inputs, tracked(bundle, inputs), strict=True)
        return [_after(start, _exchanges(turns), updates) for turns, updates in found]
    turns, owner = tuple(inputs[0]), bundle.networks[0]
    start, exchanges = Situation(bundle.codec), _exchanges(turns)
    before, state = _LATEST.get(owner, (None, None))
    if state and before == turns[:-2] and state.situation.domain is bundle.codec:
        start, exchanges = state.situation, exchanges[-1:]
    _LATEST[owner] = turns, (state := _after(start, exchanges, _updates(bundle, exchanges)))
    return [state]


def _exchanges(turns: Turns) -> list[tuple[str, str]]:
    """Each turn of the user's, after the system's turn before it."""
    return list(zip(("", *turns[1::2]), turns[::2], strict=False))


def _after(situation: Situation, exchanges: list[tuple[str, str]], updates: list[Update]) -> DialogueState:
    for (system, user), update in zip(exchanges, updates, strict=True):
        situation = situation.after_system(system).after_user(user, update)
    return DialogueState(situation, situation.cue(system, user))


def tracked(bundle: NdmBundle, dialogues: Sequence[Turns]) -> list[list[Update]]:
    """What the trackers make of each of the user's turns."""
    remaining = iter(_updates(bundle, [pair for turns in dialogues for pair in _exchanges(turns)]))
    return [[next(remaining) for _ in turns[::2]] for turns in dialogues]


@torch.no_grad()
def _updates(bundle: NdmBundle, pairs: list[tuple[str, str]]) -> list[Update]:
    trackers = [network for network in bundle.networks if isinstance(network, Tracker)]
    updates: list[Update] = []
    every = [Exchange.of(bundle.codec, *pair) for pair in pairs]
    for span in spans([len(one.ids) for one in every], SCORING_ROWS, SCORING_STEPS):
        exchanges = every[span]
        prepared = Sentences(trackers[0], [e.choices() for e in exchanges], [e.ids for e in exchanges])
        rows = np.arange(len(exchanges))
        batch = prepared.batch(torch.from_numpy(rows).to(prepared.tokens.device), *prepared.shape(rows))
        votes = torch.stack([tracker.logits(batch).softmax(dim=2) for tracker in trackers]).mean(dim=0)
        chances, chosen = votes.max(dim=2)
        updates += map(Exchange.update, exchanges, chosen.tolist(), chances.tolist())
    return [
        one._replace(another=asks_for_another(user)) for one, (_, user) in zip(updates, pairs, strict=True)
    ]


def best_ids(
    bundle: NdmBundle, states: Sequence[DialogueState], n: int, cuda_graphs: bool
) -> list[list[Ids]]:
    one_batch = partial(_search, bundle, n, cuda_graphs)
    return in_batches(one_batch, states, lambda s: len(s.cue.heard), bundle.networks[0], bundle.decoding, n)


def _search(bundle: NdmBundle, n: int, cuda_graphs: bool, states: list[DialogueState]) -> list[list[Ids]]:
    domain, options = bundle.codec, bundle.decoding
    token_of = {slot: token for token, slot in domain.value_tokens.items()}
    debts, contradictions, checked = [], Contradictions(domain), options.contradictions == "banned"
    for situation, _ in states:  # a token that is owed no times is banned
        lacking = dict.fromkeys(token_of.keys() - situation.values().keys(), 0)
        owed = dict.fromkeys(situation.owed() if options.constraint == "slots" else (), 1)
        untrue = dict.fromkeys(contradictions.of(situation) if checked else (), 0)
        debts.append(untrue | {token_of[slot]: count for slot, count in (lacking | owed).items()})
    if options.max_length <= len(domain.details):
        raise InputError(f"max-length must be above {len(domain.details)}, to fit every detail")
    unsayable = [UNK, *map(domain.vocabulary.lookup, domain.unsayable)]
    constraint = SlotComplete(debts, unsayable, len(domain.vocabulary), EOS)
    cues = [state.cue for state in states]
    model, seeds = Ensemble(bundle.generators, cues), [seed_of(cue, options) for cue in cues]
    found = search_for(n, model, options, constraint, seeds, cuda_graphs)
    if options.decode == "beam" and (draws := options.consensus):
        plain = replace(options, decode="sample", temperature=1.0, top_k=0)
        samples = search_for(draws, model, plain, constraint, seeds, cuda_graphs)
        found = [by_consensus(*pair, draws) for pair in zip(found, samples, strict=True)]

    def faults(situation: Situation, ids: Ids) -> tuple[bool, int]:
        """A reply that lists several entities would name the one in hand each time."""
        repeats = sum(count - 1 for token, count in Counter(ids).items() if token in domain.value_tokens)
        return checked and miscounts(situation, ids), repeats

    return [
        sorted((hypothesis.tokens for hypothesis in one), key=partial(faults, state.situation))[:n]
        for state, one in zip(states, found, strict=True)
    ]
