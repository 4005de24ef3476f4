"""Continues a prompt to the end of its line."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from rnnlg_cuda.decoding import SlotComplete
from rnnlg_cuda.decoding.mutual_information import Stepper
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.ensemble import Ensemble
from rnnlg_cuda.models.searching import in_batches, search_for, seed_of
from rnnlg_cuda.options import Searching
from rnnlg_cuda.text import EOS, UNK, Ids
from rnnlg_cuda.text.lexicon import Lexicon, check_input


def read(bundle: Bundle, text: str) -> str:
    check_input(len(bundle.codec.target.encode(text)))
    return text


def unknown(bundle: Bundle, prompt: str) -> list[str]:
    return bundle.codec.target.unknown(prompt)


def write(bundle: Bundle, prompts: Sequence[str], n: int, cuda_graphs: bool = True) -> list[list[str]]:
    after = partial(Ensemble, bundle.writers)
    one_batch = partial(continued, after, bundle.codec.target, bundle.decoding, n, cuda_graphs)
    return in_batches(one_batch, prompts, len, bundle.networks[0], bundle.decoding, n)


def continued(
    after: Callable[[list[Ids]], Stepper],
    lexicon: Lexicon,
    options: Searching,
    n: int,
    cuda_graphs: bool,
    prompts: Sequence[str],
) -> list[list[str]]:
    """Each prompt as it was given, and at least one token more. `after` starts a model after some tokens."""
    read = [(EOS, *lexicon.recognise(prompt)) for prompt in prompts]
    model, last = after([ids[:-1] for ids in read]), torch.tensor([ids[-1] for ids in read])
    known_words = SlotComplete([{}] * len(read), [UNK], len(lexicon.vocabulary), EOS)
    seeds = [seed_of(ids, options) for ids in read]
    found = search_for(n, model, options, known_words, seeds, cuda_graphs, last)
    kept = prompts if lexicon.unit == "characters" else [prompt.rstrip() for prompt in prompts]
    return [
        [(prompt + lexicon.decode(hypothesis.tokens)).strip() for hypothesis in hypotheses[:n]]
        for prompt, hypotheses in zip(kept, found, strict=True)
    ]
