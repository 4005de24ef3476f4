"""Over-generation and reranking: from meanings to their best delexicalised sentences."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.search import in_batches, search, seed_of
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.tokens import TokenGenerator
from rnnlg_cuda.decoding import Hypothesis, SlotComplete
from rnnlg_cuda.decoding.consensus import risk_under
from rnnlg_cuda.decoding.facts import FactComplete
from rnnlg_cuda.families.acts.checker.steering import steering_of
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.ranking import RAMBLING_FAULTS, Ranking
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.text import EOS, UNK, Ids

# The benchmark's reranker weighs one slot error against a mean log₁₀ probability of one.
ERROR_COST = math.log(10)
INSISTENCE = 3.0  # added to the logits of owed tokens in a second search; chosen on validation data
DRAWS = 100  # for consensus, candidates are weighted as if they were the distinct ones of so many samples


def best_sentences(
    networks: Sequence[Any],
    codec: Codec,
    meanings: Sequence[Meaning],
    options: ActDecoding,
    cuda_graphs: bool = True,
) -> list[list[Ids]]:
    """Each meaning's candidates, best first."""
    ranked = rankings(networks, codec, meanings, options, cuda_graphs)
    return [[draft.tokens for draft in ranking] for ranking in ranked]


def rankings(
    networks: Sequence[Any],
    codec: Codec,
    meanings: Sequence[Meaning],
    options: ActDecoding,
    cuda_graphs: bool,
) -> list[Ranking]:
    """A meaning whose every candidate has a fault is searched once more."""
    generators = [network for network in networks if network.GENERATES]
    found = propose(generators, codec, meanings, options, cuda_graphs)
    leading = [0] * len(found)
    if (width := options.first_beam) and options.decode == "beam" and width < options.beam:
        narrow = replace(options, beam=width, candidates=width)
        firsts = propose(generators, codec, meanings, narrow, cuda_graphs)
        found, leading = list(map(_distinct, firsts, found)), list(map(len, firsts))
    ranked = _ranked(networks, codec, meanings, found, leading, options, cuda_graphs)
    if options.rerank != "all" or options.constraint != "slots":
        return ranked
    if codec.checker:
        again = [i for i, ranking in enumerate(ranked) if next(iter(ranking)).faults]
    else:
        again = [i for i, one in enumerate(found) if all(_errors(codec, meanings[i], one, options))]
    if not again:
        return ranked
    failed = [meanings[i] for i in again]
    owing = failed if codec.checker else list(map(codec.owing_keywords, failed))
    searches = [propose(generators, codec, owing, options, cuda_graphs, insist=True)]
    if codec.checker:  # a sentence that is known to lack a fact is better than one that rambles after it
        searches.append(propose(generators, codec, failed, options, cuda_graphs, demand=False))
    for i, *more in zip(again, *searches, strict=True):
        found[i] = _distinct(found[i], *more)
    anew = _ranked(networks, codec, failed, [found[i] for i in again], [0] * len(again), options, cuda_graphs)
    for i, ranking in zip(again, anew, strict=True):
        ranked[i] = ranking
    return ranked


def _distinct(*searches: list[Hypothesis]) -> list[Hypothesis]:
    known: dict[Ids, Hypothesis] = {}
    for hypothesis in chain(*searches):
        known.setdefault(hypothesis.tokens, hypothesis)
    return list(known.values())


def _ranked(
    networks: Sequence[Any],
    codec: Codec,
    meanings: Sequence[Meaning],
    found: list[list[Hypothesis]],
    leading: list[int],
    options: ActDecoding,
    cuda_graphs: bool,
) -> list[Ranking]:
    """With a checker, so many `leading` hypotheses of each meaning go before the rest, whatever they cost."""
    checking = codec.checker is not None and options.rerank == "all"
    owners = [meaning for meaning, hypotheses in zip(meanings, found, strict=True) for _ in hypotheses]
    sentences = [hypothesis.tokens for hypotheses in found for hypothesis in hypotheses]
    costs = np.array([-hypothesis.score for hypotheses in found for hypothesis in hypotheses])
    if not checking:
        errors = [_errors(codec, meaning, one, options) for meaning, one in zip(meanings, found, strict=True)]
        costs += ERROR_COST * np.concatenate(errors)
    for reranker in networks:
        weight = options.backward_weight if reranker.REVERSED else options.classifier_weight
        if not reranker.GENERATES and weight:
            prepared = Sentences(reranker, owners, sentences)
            costs += weight * prepared.nll(reranker) / (prepared.host_lengths if reranker.REVERSED else 1)
    if options.consensus:
        risks = (risk_under(hypotheses, DRAWS) for hypotheses in found)
        costs += [options.consensus * risk(h) for risk, some in zip(risks, found, strict=True) for h in some]
    ranked, first = [], 0
    for meaning, hypotheses, lead in zip(meanings, found, leading, strict=True):
        own = costs[first : first + len(hypotheses)].tolist()
        order = sorted(range(len(own)), key=own.__getitem__)
        if lead and checking:
            order.sort(key=lead.__le__)
        scored = [(hypotheses[index].tokens, -own[index]) for index in order]
        ranked.append(Ranking(codec, meaning, scored, options, checking))
        first += len(hypotheses)
    return ranked


def _errors(codec: Codec, meaning: Meaning, hypotheses: list[Hypothesis], options: ActDecoding) -> list[int]:
    if options.rerank == "none":
        return [0] * len(hypotheses)
    counted = [codec.slot_errors(meaning, hypothesis.tokens) for hypothesis in hypotheses]
    if options.rerank == "categorical":
        return [errors.categorical for errors in counted]
    cut_off = (len(hypothesis.tokens) + 1 == options.max_length for hypothesis in hypotheses)
    return [errors.total + RAMBLING_FAULTS * extra for errors, extra in zip(counted, cut_off, strict=True)]


def propose(
    generators: Sequence[TokenGenerator],
    codec: Codec,
    meanings: Sequence[Meaning],
    options: ActDecoding,
    cuda_graphs: bool = True,
    insist: bool = False,
    demand: bool = True,
) -> list[list[Hypothesis]]:
    """Up to `options.candidates` hypotheses for each meaning, by their length-normalised score.

    `insist` is the second search, for acts whose every candidate had an error: the model has lost track of
    a slot, as it can in a rare kind of act. Owed tokens are favoured, and in a run with no checker the
    benchmark's yes/no keywords must be owed. Without `demand`, a sentence may end with facts unsaid.
    """
    one_batch = partial(_search, generators, codec, options, cuda_graphs, insist, demand)
    return in_batches(
        one_batch, meanings, lambda m: len(m.features), generators[0], options, options.candidates
    )


def _search(
    generators: Sequence[TokenGenerator],
    codec: Codec,
    options: ActDecoding,
    cuda_graphs: bool,
    insist: bool,
    demand: bool,
    meanings: list[Meaning],
) -> list[list[Hypothesis]]:
    constrained, keywords = options.constraint == "slots", insist and not codec.checker
    owed = [dict(meaning.owed) if constrained else {} for meaning in meanings]
    restricted = (UNK, *(codec.restricted if constrained else ()), *(codec.keywords if keywords else ()))
    constraint: SlotComplete | FactComplete
    constraint = slots = SlotComplete(owed, restricted, len(codec.vocabulary), EOS)
    if constrained and (steering := steering_of(codec)):
        pays, facts = zip(*(steering.payments(meaning.claims) for meaning in meanings), strict=True)
        constraint = FactComplete(slots, steering.automaton, pays, facts if demand else [0] * len(facts))
    bias = torch.zeros(len(meanings), len(codec.vocabulary))  # always given, so that one compiled step serves
    for row, meaning in zip(bias, meanings, strict=True) if insist else ():
        row[[token for token, _ in meaning.owed]] = INSISTENCE
    seeds = [seed_of((m.type, m.features, m.owed), options) for m in meanings]
    return search(
        Ensemble(generators, meanings, bias), options, options.candidates, constraint, seeds, cuda_graphs
    )
