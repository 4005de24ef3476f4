"""Over-generation and reranking: from meanings to their best delexicalised sentences."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rnnlg_cuda.decoding import Hypothesis, SlotComplete, beam_search, sample, sclstm_search
from rnnlg_cuda.models.ensemble import Ensemble
from rnnlg_cuda.models.network import Network
from rnnlg_cuda.models.sclstm import ScLstm
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.models.writer import Writer
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import EOS, UNK, Codec, Meaning

Ids = tuple[int, ...]

# Logits of one step, in floats: on a CPU about what the cache holds, on a GPU enough to fill the card.
STEP_FLOATS = {"cpu": 1 << 20, "cuda": 1 << 26}
# The benchmark's reranker weighs one slot error against a mean log₁₀ probability of one.
ERROR_COST = math.log(10)
RAMBLING_ERRORS = 3  # what a sentence that runs into the length limit counts as
INSISTENCE = 3.0  # added to the logits of owed tokens in a second search; chosen on validation data


def is_generator(network: Network) -> bool:
    return isinstance(network, Writer) and not network.REVERSED


def best_sentences(
    networks: Sequence[Network],
    codec: Codec,
    meanings: Sequence[Meaning],
    options: Decoding,
    cuda_graph: bool = True,
) -> list[list[Ids]]:
    """Each meaning's candidates, best first."""
    writers = [network for network in networks if isinstance(network, Writer) and is_generator(network)]
    found = propose(writers, codec, meanings, options, cuda_graph)
    errors = [_errors(codec, meaning, one, options) for meaning, one in zip(meanings, found, strict=True)]
    if options.rerank == "all" and options.constraint == "slots":
        again = [i for i, counts in enumerate(errors) if all(counts)]
        owing = [codec.owing_keywords(meanings[i]) for i in again]
        retried = propose(writers, codec, owing, options, cuda_graph, insist=True)
        for i, more in zip(again, retried, strict=True):
            known = {hypothesis.tokens for hypothesis in found[i]}
            found[i] += [hypothesis for hypothesis in more if hypothesis.tokens not in known]
            errors[i] = _errors(codec, meanings[i], found[i], options)
    owners = [meaning for meaning, hypotheses in zip(meanings, found, strict=True) for _ in hypotheses]
    sentences = [hypothesis.tokens for hypotheses in found for hypothesis in hypotheses]
    costs = np.array([-hypothesis.score for hypotheses in found for hypothesis in hypotheses])
    costs += ERROR_COST * np.concatenate(errors)
    for reranker in networks:
        weight = options.backward_weight if reranker.REVERSED else options.classifier_weight
        if not is_generator(reranker) and weight:
            prepared = Sentences(reranker, owners, sentences)
            costs += weight * prepared.nll(reranker) / (prepared.host_lengths if reranker.REVERSED else 1)
    ranked, first = [], 0
    for hypotheses in found:
        order = np.argsort(costs[first : first + len(hypotheses)], kind="stable")
        ranked.append([hypotheses[index].tokens for index in order[: options.candidates].tolist()])
        first += len(hypotheses)
    return ranked


def _errors(codec: Codec, meaning: Meaning, hypotheses: list[Hypothesis], options: Decoding) -> list[int]:
    if options.rerank == "none":
        return [0] * len(hypotheses)
    counted = [codec.slot_errors(meaning, hypothesis.tokens) for hypothesis in hypotheses]
    if options.rerank == "categorical":
        return [errors.categorical for errors in counted]
    cut_off = (len(hypothesis.tokens) + 1 == options.max_length for hypothesis in hypotheses)
    return [errors.total + RAMBLING_ERRORS * extra for errors, extra in zip(counted, cut_off, strict=True)]


@torch.no_grad()
def propose(
    writers: Sequence[Writer],
    codec: Codec,
    meanings: Sequence[Meaning],
    options: Decoding,
    cuda_graph: bool = True,
    insist: bool = False,
) -> list[list[Hypothesis]]:
    """Up to `options.candidates` hypotheses for each meaning, by their length-normalised score.

    `insist` is the second search, for acts whose every candidate had an error: the model has lost track of
    a slot, as it can in a rare kind of act. Owed tokens are favoured, and yes/no keywords must be owed.
    """
    width = {"beam": options.beam, "greedy": 1, "sample": options.candidates}[options.decode]
    floats = STEP_FLOATS.get(writers[0].words.device.type, STEP_FLOATS["cpu"])
    size = max(1, floats // (width * len(codec.vocabulary)))
    # Acts of like size finish together.
    order = sorted(range(len(meanings)), key=lambda index: len(meanings[index].features))
    found: dict[int, list[Hypothesis]] = {}
    for first in range(0, len(order), size):
        indices = order[first : first + size]
        batch = [meanings[index] for index in indices]
        found.update(zip(indices, _search(writers, codec, batch, options, cuda_graph, insist), strict=True))
    return [found[index] for index in range(len(meanings))]


def _search(
    writers: Sequence[Writer],
    codec: Codec,
    meanings: list[Meaning],
    options: Decoding,
    cuda_graph: bool,
    insist: bool,
) -> list[list[Hypothesis]]:
    constrained = options.constraint == "slots"
    owed = [dict(meaning.owed) if constrained else {} for meaning in meanings]
    restricted = (UNK, *(codec.restricted if constrained else ()), *(codec.keywords if insist else ()))
    constraint = SlotComplete(owed, restricted, len(codec.vocabulary), EOS)
    beam, wanted = (options.beam, options.candidates) if options.decode == "beam" else (1, 1)
    first, whole = writers[0], sclstm_search.Options(beam, wanted, options.max_length, EOS)
    alone = len(writers) == 1 and options.decode != "sample" and not insist
    if alone and isinstance(first, ScLstm) and sclstm_search.applies(first.words, whole):
        found = sclstm_search.sclstm_search(
            first.tensors(meanings), constraint, whole, options.length_penalty
        )
        return [hypotheses[:wanted] for hypotheses in found]

    model = Ensemble(writers, meanings, INSISTENCE if insist else 0)
    shared: dict[str, Any] = {
        "start": EOS,
        "end": EOS,
        "max_length": options.max_length,
        "length_penalty": options.length_penalty,
        "context": model.context,
        "constraint": constraint,
        "cuda_graph": cuda_graph,
    }
    if options.decode == "sample":
        keys = (repr((meaning.type, meaning.features, meaning.owed)).encode() for meaning in meanings)
        seeds = [options.sample_seed << 32 | zlib.crc32(key) for key in keys]
        shared |= {"draws": options.candidates, "temperature": options.temperature, "top_k": options.top_k}
        return sample(model.step, model.state, seeds=seeds, **shared)
    return beam_search(model.step, model.state, beam=beam, candidates=wanted, n_best=wanted, **shared)
