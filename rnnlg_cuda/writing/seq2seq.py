"""Translates a sentence, or replies to a dialogue. An input is the one sentence, or the turns so far."""

from collections.abc import Sequence
from functools import partial

from rnnlg_cuda.decoding import SlotComplete
from rnnlg_cuda.decoding.mutual_information import AntiLanguageModel, Stepper
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.ensemble import Ensemble
from rnnlg_cuda.models.searching import in_batches, search_for, seed_of
from rnnlg_cuda.text import EOS, UNK, Ids
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS, check_input, split_turns

Turns = tuple[str, ...]
Condition = tuple[Ids, ...]

TURN_TOKENS = 50  # a dialogue model reads this many from the end of each turn


def read(bundle: Bundle, text: str) -> Turns:
    turns = (text,) if bundle.codec.foreign else split_turns(text)
    for turn in turns:
        check_input(len(bundle.codec.source.encode(turn)))
    return turns


def unknown(bundle: Bundle, turns: Turns) -> list[str]:
    return [word for turn in turns for word in bundle.codec.source.unknown(turn)]


def condition(bundle: Bundle, turns: Sequence[Ids]) -> Condition:
    if bundle.codec.foreign:
        return (turns[0][:MAX_INPUT_TOKENS],)
    context = vars(bundle.architecture)["context"]
    return tuple(turn[-TURN_TOKENS:] for turn in turns[max(0, len(turns) - context) :])


def write(bundle: Bundle, inputs: Sequence[Turns], n: int, cuda_graphs: bool = True) -> list[list[str]]:
    recognised = {
        turn: bundle.codec.source.recognise(turn) for turn in {t for turns in inputs for t in turns}
    }
    conditions = [condition(bundle, [recognised[turn] for turn in turns]) for turns in inputs]
    found = best_ids(bundle, conditions, n, cuda_graphs)
    return [list(dict.fromkeys(bundle.codec.target.decode(ids).strip() for ids in one)) for one in found]


def best_ids(bundle: Bundle, conditions: Sequence[Condition], n: int, cuda_graphs: bool) -> list[list[Ids]]:
    if bundle.decoding.mmi and bundle.codec.foreign:
        raise InputError("--mmi is for models of dialogue, which also learn to speak with no context")
    distinct, one_batch = list(dict.fromkeys(conditions)), partial(_search, bundle, n, cuda_graphs)
    found = in_batches(
        one_batch, distinct, lambda c: sum(map(len, c)), bundle.networks[0], bundle.decoding, n
    )
    by_condition = dict(zip(distinct, found, strict=True))
    return [by_condition[one] for one in conditions]


def _search(bundle: Bundle, n: int, cuda_graphs: bool, conditions: list[Condition]) -> list[list[Ids]]:
    options = bundle.decoding
    seeds = [seed_of(one, options) for one in conditions]
    model: Stepper = Ensemble(bundle.writers, conditions, seeds=seeds)
    if options.mmi:
        alone = Ensemble(bundle.writers, [()] * len(conditions), seeds=seeds)
        model = AntiLanguageModel(model, alone, options.mmi, options.mmi_words)
    known_words = SlotComplete([{}] * len(conditions), [UNK], len(bundle.codec.vocabulary), EOS)
    found = search_for(n, model, options, known_words, seeds, cuda_graphs)
    return [[hypothesis.tokens for hypothesis in hypotheses[:n]] for hypotheses in found]
