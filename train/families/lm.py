"""Language models."""

import math
import time
from pathlib import Path
from typing import Any

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.lm import LanguageModel
from rnnlg_cuda.text import UNK, Vocabulary
from rnnlg_cuda.text.lexicon import Lexicon, TextCodec, tokenise
from train.corpora.texts import Texts, load_lines
from train.encoding import Encoded, as_perplexity
from train.families import Evaluation, Lessons, Pictures, Source, spread
from train.recipe import Recipe, TextRecipe
from train.stream import Lanes
from train.systems import Neural
from train.training_options import Lm

PROMPTS = 100  # held-out lines whose opening is continued


def load(source: Source, model: str) -> Texts[str]:
    return load_lines(source["data"])


def starting_lexicon(recipe: TextRecipe, corpus: Texts, earlier: Lexicon | None) -> Lexicon:
    if earlier and recipe.tokens not in (None, earlier.unit):
        raise InputError(f"--tokens must stay as it is in {recipe.init}: {earlier.unit}")
    return earlier or Lexicon(Vocabulary(), recipe.tokens or corpus.unit)


def parts(model: str, corpus: Texts[str], options: Lm, earlier: Bundle | None) -> tuple[list[str], TextCodec]:
    recipe, name = options.recipe, "feedforward" if options.architecture.kind == "feedforward" else "lm"
    lexicon = starting_lexicon(recipe, corpus, earlier.codec.target if earlier else None)
    # A text that marks its own rare words has fixed its vocabulary, and figures compare only with all of it.
    closed = any("<unk>" in line for line in corpus.train)
    codec = TextCodec(lexicon.grown(corpus.train, 1 if closed else recipe.min_count, recipe.max_vocabulary))
    return earlier.names if earlier else [name] * recipe.ensemble, codec


def lessons(bundle: Bundle, corpus: Texts[str], recipe: Recipe) -> Lessons:
    train, valid = (
        Encoded((), list(map(bundle.codec.target.encode, s))) for s in (corpus.train, corpus.valid)
    )
    return {bundle.names[0]: (train, valid)}


def evaluate(system: Any, corpus: Texts[str], split: str, n_best: int) -> Evaluation:
    """The split is read as one stream, and the end of each line counts as a token."""
    lines, lexicon = (
        corpus.splits[split],
        (system.bundle if isinstance(system, Neural) else system).codec.target,
    )
    sentences = list(map(lexicon.encode, lines))
    if isinstance(system, Neural):
        network = system.bundle.networks[0]
        assert isinstance(network, LanguageModel)
        nats = Lanes(network, sentences, 1).nats_a_token(network)
    else:
        nats = system.nats_a_token(sentences)
    figures = {"perplexity": as_perplexity(nats)}
    if lexicon.unit == "characters":
        figures["bits_per_character"] = nats / math.log(2)
    figures["unknown_percent"] = 100 * sum(ids.count(UNK) for ids in sentences) / sum(map(len, sentences))

    opening = 10 if lexicon.unit == "characters" else 3
    prompts = ["".join(tokenise(line, lexicon.unit)[:opening]).strip() for line in lines[:PROMPTS]]
    started = time.perf_counter()
    outputs = system.write(prompts, n_best)
    samples = spread([(prompt, best) for prompt, (best, *_) in zip(prompts, outputs, strict=True)])
    return Evaluation(
        prompts, outputs, figures, time.perf_counter() - started, [("prompt", "continued"), *samples]
    )


def pictures(bundle: Bundle, run: Path, text: str | None) -> Pictures:
    return {}
