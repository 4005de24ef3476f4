"""The networks that training starts from: new ones, or a run's, grown to fit a corpus."""

from dataclasses import replace
from pathlib import Path

import torch

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.options import Architecture, Decoding
from rnnlg_cuda.text import Codec
from train.console import notice
from train.corpora import Corpus, read_word_vectors
from train.encoding import check_style
from train.recipe import Recipe


def starting_bundle(
    name: str, corpus: Corpus, recipe: Recipe, architecture: Architecture, decoding: Decoding
) -> Bundle:
    if architecture.gates_see_act and name != "sclstm":
        raise InputError("--gates-see-act is for sclstm only")
    names = [name] * recipe.ensemble + sorted(set(recipe.rerankers))
    earlier = None if recipe.init is None else Bundle.load(recipe.init)
    if earlier is None:
        codec = Codec.fit(corpus.train, corpus.style, recipe.min_count)
    else:
        check_style(earlier.codec, corpus)
        if earlier.names[0] != name:
            raise InputError(f"{recipe.init} holds a model of the kind {earlier.names[0]}, not {name}")
        if replace(earlier.architecture, dropout=architecture.dropout) != architecture:
            raise InputError(f"--hidden and --gates-see-act must stay as they are in {recipe.init}")
        added = sorted(set(recipe.rerankers) - set(earlier.names))
        if recipe.ensemble not in (1, earlier.names.count(name)):
            raise InputError(f"{recipe.init} decides the size of the ensemble")
        if added and recipe.objective == "discriminative":
            raise InputError("discriminative training changes generators only; add rerankers in another run")
        names = earlier.names + added
        # Discriminative training never sees a new word, so it could not learn one.
        grows = recipe.objective == "likelihood"
        codec = earlier.codec.extended(corpus.train, recipe.min_count) if grows else earlier.codec

    torch.manual_seed(recipe.seed)
    bundle = Bundle.fresh(names, codec, architecture, decoding)
    if recipe.word_vectors:
        _embed(bundle, recipe.word_vectors)
    for network, trained in zip(bundle.networks, earlier.networks if earlier else (), strict=False):
        network.adopt(trained)
    return bundle


@torch.no_grad()
def _embed(bundle: Bundle, path: Path) -> None:
    vocabulary, hidden = bundle.codec.vocabulary, bundle.architecture.hidden
    vectors = read_word_vectors(path, vocabulary.tokens)
    if (size := len(next(iter(vectors.values())))) != hidden:
        raise InputError(
            f"{path} has vectors of size {size}, and the model's are of {hidden}; use --hidden {size}"
        )
    for network in bundle.networks:
        for token, vector in vectors.items():
            network.words[vocabulary.lookup(token)] = torch.from_numpy(vector)
    notice(f"{len(vectors):,} of {len(vocabulary):,} words have a vector in {path}")
