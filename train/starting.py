"""The networks that training starts from: new ones, or those of another run."""

from dataclasses import asdict
from pathlib import Path

import torch

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.hred import Hred
from rnnlg_cuda.models.lm import LanguageModel, RecurrentLm
from train.console import notice
from train.corpora import read_word_vectors
from train.corpora.corpus import Splits
from train.families import family_of
from train.recipe import PairRecipe
from train.training_options import Train

MAY_CHANGE = ("dropout", "window", "word_dropout", "annealing")  # these shape no weight


def starting_bundle(model: str, corpus: Splits, options: Train) -> Bundle:
    recipe, family = options.recipe, family_of(model)
    earlier = None if recipe.init is None else Bundle.load(recipe.init)
    if earlier:
        if earlier.model != model:
            raise InputError(f"{recipe.init} holds a model of the kind {earlier.model}, not {model}")
        for key, value in asdict(earlier.architecture).items():
            if key not in MAY_CHANGE and getattr(options.architecture, key) != value:
                raise InputError(f"--{key.replace('_', '-')} must stay as it is in {recipe.init}: {value}")
        if recipe.ensemble not in (1, len(earlier.writers)):
            raise InputError(f"{recipe.init} decides the size of the ensemble")
    names, codec = family.parts(model, corpus, options, earlier)

    torch.manual_seed(recipe.seed)
    bundle = Bundle.fresh(names, codec, options.architecture, options.decoding)
    if recipe.word_vectors:
        _embed(bundle, recipe.word_vectors)
    if isinstance(recipe, PairRecipe) and (lm := recipe.decoder_from or recipe.embeddings_from):
        _start_from_lm(bundle, lm, decoder=bool(recipe.decoder_from))
    for network, trained in zip(bundle.networks, earlier.networks if earlier else (), strict=False):
        network.adopt(trained)
    return bundle


@torch.no_grad()
def _embed(bundle: Bundle, path: Path) -> None:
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


@torch.no_grad()
def _start_from_lm(bundle: Bundle, run: Path, decoder: bool) -> None:
    """A decoder starts as the language model itself: the weights that read the context start at zero."""
    saved = Bundle.load(run)
    lm, theirs = saved.networks[0], saved.codec.vocabulary
    if not isinstance(lm, LanguageModel):
        raise InputError(f"{run} holds a model of the kind {saved.model}, not lm")
    if lm.hidden != bundle.architecture.hidden or saved.codec.target.unit != bundle.codec.target.unit:
        raise InputError(f"to start from {run}, use --hidden {lm.hidden} --tokens {saved.codec.target.unit}")
    tokens = bundle.codec.vocabulary.tokens
    ours = [index for index, token in enumerate(tokens) if token in theirs]
    rows = [theirs.lookup(tokens[index]) for index in ours]
    for network in bundle.writers:
        network.words[ours] = lm.words[rows]
        if not decoder:
            continue
        if not isinstance(network, Hred):
            raise InputError("--decoder-from is for hred and vhred; use --embeddings-from")
        if not isinstance(lm, RecurrentLm) or (lm.decoder.cell, lm.depth) != (
            network.decoder.cell,
            network.depth,
        ):
            raise InputError(f"to start from {run}, --cell and --layers must be its --kind and --layers")
        network.output_bias.fill_(lm.output_bias.min().item())[ours] = lm.output_bias[rows]
        for own in (*network.topic.parameters(), *network.decoder.parameters()):
            own.zero_()
        for own, trained in zip(network.decoder.parameters(), lm.decoder.parameters(), strict=True):
            own[tuple(map(slice, trained.shape))] = trained
    notice(f"{len(ours):,} of {len(tokens):,} tokens start from {run}")
