"""What the tasks share whose networks predict tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.parts import CodecT
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.tokens import TokenNetwork
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import Vocabulary
from rnnlg_cuda.text.lexicon import Lexicon
from train.console import notice
from train.engine.options import TextRecipe, TokenRecipe
from train.engine.task import CorpusT, Task, TrainT
from train.readers.texts import Texts
from train.readers.word_vectors import read_word_vectors

UNCONDITIONED = 10  # one training sentence in so many is also learnt without its context or keyword


class Encoded(NamedTuple):
    conditions: Sequence[Any]
    sentences: Sequence[Sequence[int]]


def as_perplexity(nats: float) -> float:
    return math.exp(min(700, nats))


def perplexity(network: TokenNetwork, split: Encoded, ends: bool = True) -> float:
    """For each token. With `ends`, the end of a sentence counts as one."""
    sentences = Sentences(network, *split)
    return as_perplexity(sentences.nll(network).sum() / (sentences.host_lengths - (not ends)).sum())


def starting_lexicon(recipe: TextRecipe, corpus: Texts[Any], earlier: Lexicon | None) -> Lexicon:
    if earlier and recipe.tokens not in (None, earlier.unit):
        raise InputError(f"--tokens must stay as it is in {recipe.init}: {earlier.unit}")
    return earlier or Lexicon(Vocabulary(), recipe.tokens or corpus.unit)


class TokenTask(Task[CorpusT, CodecT, TrainT]):
    """Its splits are `Encoded`, its recipe is a `TokenRecipe`, and its decoding options are a `Decoding`."""

    def initialise(self, bundle: Bundle[CodecT, Any], options: TrainT) -> None:
        if path := cast(TokenRecipe, options.recipe).word_vectors:
            _embed(bundle, path)

    def decoding(self, bundle: Bundle[CodecT, Any], split: Encoded) -> Decoding:
        room = min(max(map(len, split.sentences)) + 1, 1000)
        return replace(bundle.decoding, max_length=max(bundle.decoding.max_length, room))

    def describe(self, split: Encoded) -> str:
        return f"{len(split.sentences):,} sentences"

    def dataset(self, network: TokenNetwork, split: Encoded) -> Sentences:
        return Sentences(network, *split)

    def curve_units(self, recipe: Mapping[str, Any]) -> tuple[str, str]:
        return "cost a row", "nats a token"


@torch.no_grad()
def _embed(bundle: Bundle[Any, Any], path: Path) -> None:
    words, hidden = [token.strip() for token in bundle.codec.vocabulary.tokens], bundle.architecture.hidden
    vectors = read_word_vectors(path, list(filter(None, words)))
    if (size := len(next(iter(vectors.values())))) != hidden:
        raise InputError(
            f"{path} has vectors of size {size}, and the model's are of {hidden}; use --hidden {size}"
        )
    found = [index for index, word in enumerate(words) if word in vectors]
    for network in bundle.networks:
        network.words[found] = torch.stack([torch.from_numpy(vectors[words[i]]) for i in found]).float()
    notice(f"{len(found):,} of {len(words):,} words have a vector in {path}")
