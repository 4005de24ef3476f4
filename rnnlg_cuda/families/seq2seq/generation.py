"""The search for a translation or a reply."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.search import in_batches, search_for, seed_of
from rnnlg_cuda.decoding import SlotComplete
from rnnlg_cuda.decoding.mutual_information import AntiLanguageModel, Stepper
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.seq2seq.conditions import ANYONE, Conditions, speaker_id, turns_in
from rnnlg_cuda.families.seq2seq.options import ReplyDecoding
from rnnlg_cuda.families.seq2seq.pointer import places
from rnnlg_cuda.text import EOS, UNK, Ids
from rnnlg_cuda.text.lexicon import TextCodec
from rnnlg_cuda.text.turns import Turns

PairBundle = Bundle[TextCodec, ReplyDecoding]


def conditioner(bundle: PairBundle) -> Conditions:
    if "pointer" in bundle.names and len(set(bundle.names)) > 1:
        raise InputError("a run that was trained with --copy can be an ensemble only with others that were")
    return Conditions(bundle.codec, vars(bundle.architecture)["context"], "pointer" in bundle.names)


def people(codec: TextCodec, options: ReplyDecoding) -> tuple[int, int]:
    """The speaker, by default the one who had most turns, and the addressee."""
    speaker = ANYONE + 1 if options.speaker is None else speaker_id(codec, options.speaker)
    addressee = ANYONE if options.addressee is None else speaker_id(codec, options.addressee)
    if addressee != ANYONE and not codec.addressees:
        raise InputError("--addressee is for runs that were trained with --addressees")
    return speaker, addressee


def conditions_of(bundle: PairBundle, inputs: Sequence[Turns]) -> list[Any]:
    conditions, named = conditioner(bundle), people(bundle.codec, bundle.decoding)
    return [conditions.of(turns, *named) for turns in inputs]


def best_ids(bundle: PairBundle, conditions: Sequence[Any], n: int, cuda_graphs: bool) -> list[list[Ids]]:
    if bundle.decoding.mmi and bundle.codec.foreign:
        raise InputError("--mmi is for models of dialogue, which also learn to speak with no context")
    if bundle.decoding.mmi and "pointer" in bundle.names:
        raise InputError("--mmi cannot go with --copy: with no context there is nothing to copy")
    distinct, one_batch = list(dict.fromkeys(conditions)), partial(_search, bundle, n, cuda_graphs)
    found = in_batches(
        one_batch, distinct, lambda c: sum(map(len, turns_in(c))), bundle.networks[0], bundle.decoding, n
    )
    by_condition = dict(zip(distinct, found, strict=True))
    return [by_condition[one] for one in conditions]


def _search(bundle: PairBundle, n: int, cuda_graphs: bool, conditions: list[Any]) -> list[list[Ids]]:
    options, width = bundle.decoding, len(bundle.codec.vocabulary)
    seeds = [seed_of(one, options) for one in conditions]
    model: Stepper = Ensemble(bundle.generators, conditions, seeds=seeds)
    if options.mmi:
        alone = Ensemble(bundle.generators, [conditioner(bundle).of(())] * len(conditions), seeds=seeds)
        model = AntiLanguageModel(model, alone, options.mmi, options.mmi_words)
    unused: list[dict[int, int]] = [{}] * len(conditions)
    if "pointer" in bundle.names:  # a token that is owed no times is banned
        known, width = width, width + 2 * places(conditions)
        unused = [dict.fromkeys(range(known + len(one.spellings), width), 0) for one in conditions]
    found = search_for(n, model, options, SlotComplete(unused, [UNK], width, EOS), seeds, cuda_graphs)
    if "pointer" in bundle.names and options.decode == "beam":
        # A copier is very sure of itself, so a beam's worth of bad outputs can end before the right one does.
        known_words = SlotComplete(unused, [UNK], width, EOS)
        greedy = search_for(1, model, replace(options, decode="greedy"), known_words, seeds, cuda_graphs)
        pooled = ({h.tokens: h for h in (*a, *b)}.values() for a, b in zip(greedy, found, strict=True))
        found = [sorted(hypotheses, key=lambda h: -h.score) for hypotheses in pooled]
    return [[hypothesis.tokens for hypothesis in hypotheses[:n]] for hypotheses in found]
