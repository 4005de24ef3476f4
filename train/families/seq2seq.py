"""Translation and open dialogue: `seq2seq`, `hred` and `vhred`. A pair is read as a dialogue of two turns."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.network import Batch, Losses
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.models.seq2seq import Seq2seq
from rnnlg_cuda.models.texts import TextWriter
from rnnlg_cuda.models.vhred import Vhred
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS, TURN_END, TextCodec, tokenise
from rnnlg_cuda.writing import seq2seq as writing
from rnnlg_cuda.writing.seq2seq import Turns
from train import runs
from train.console import notice
from train.corpora.pairs import load_pairs
from train.corpora.texts import Texts
from train.encoding import UNCONDITIONED, Encoded, perplexity
from train.evaluation import report
from train.families import Evaluation, Lessons, Pictures, Source, spread
from train.families.lm import starting_lexicon
from train.metrics.outputs import read_texts
from train.metrics.texts import reply_figures, translation_figures
from train.recipe import PairRecipe
from train.systems import Neural
from train.training_options import Train

if TYPE_CHECKING:
    from train.options import Score

PLOTTED = 600


def load(source: Source, model: str) -> Texts[Turns]:
    dialogue = model != "seq2seq"
    corpus = load_pairs(source["data"], source["seed"], source.get("languages", ()), dialogue)
    if dialogue and not corpus.dialogue:
        raise InputError(f"{corpus.name} holds pairs of sentences, and {model} needs dialogues")
    return corpus


def _check_kind(codec: TextCodec, corpus: Texts[Turns]) -> None:
    if corpus.dialogue == bool(codec.foreign):
        kinds = ("pairs of sentences", "dialogues")
        raise InputError(
            f"the run is for {kinds[not corpus.dialogue]}, and {corpus.name} holds {kinds[corpus.dialogue]}"
        )


def parts(
    model: str, corpus: Texts[Turns], options: Train, earlier: Bundle | None
) -> tuple[list[str], TextCodec]:
    recipe = options.recipe
    assert isinstance(recipe, PairRecipe)
    if vars(options.decoding)["mmi"] and not corpus.dialogue:
        raise InputError("--mmi is for models of dialogue")
    names, limits = (
        earlier.names if earlier else [model] * recipe.ensemble,
        (recipe.min_count, recipe.max_vocabulary),
    )
    if earlier:
        _check_kind(earlier.codec, corpus)
    target = starting_lexicon(recipe, corpus, earlier.codec.target if earlier else None)
    if corpus.dialogue:
        return names, TextCodec(target.grown((turn for turns in corpus.train for turn in turns), *limits))
    sources, targets = zip(*corpus.train, strict=True)
    foreign = earlier.codec.foreign if earlier else target
    return names, TextCodec(target.grown(targets, *limits), foreign.grown(sources, *limits))


def encode(bundle: Bundle, dialogues: Sequence[Turns]) -> Encoded:
    conditions, sentences = [], []
    for turns in dialogues:
        read = list(map(bundle.codec.source.recognise, turns[:-1]))
        for i in range(1, len(turns)):
            conditions.append(writing.condition(bundle, read[:i]))
            sentences.append(bundle.codec.target.encode(turns[i])[:MAX_INPUT_TOKENS])
    return Encoded(conditions, sentences)


def lessons(bundle: Bundle, corpus: Texts[Turns], recipe: PairRecipe) -> Lessons:
    pairs = list(zip(*encode(bundle, corpus.train), strict=True))
    kept = [(read, ids) for read, ids in pairs if max(map(len, (*read, ids))) <= recipe.longest]
    if not kept:
        raise InputError(f"every training pair has more than {recipe.longest} tokens; raise --longest")
    if len(kept) < len(pairs):
        notice(
            f"passed over {len(pairs) - len(kept):,} training pairs with more than {recipe.longest} tokens"
        )
    if corpus.dialogue:  # so that the network is also the language model that MMI needs
        kept += [((), ids) for read, ids in kept[::UNCONDITIONED] if read]
    return {bundle.names[0]: (Encoded(*zip(*kept, strict=True)), encode(bundle, corpus.valid))}


def _exchanges(dialogues: Sequence[Turns]) -> tuple[list[Turns], list[str]]:
    return [turns[:i] for turns in dialogues for i in range(1, len(turns))], [
        t for turns in dialogues for t in turns[1:]
    ]


def _figures(corpus: Texts[Turns], split: str, outputs: Sequence[str], tokenised: bool) -> dict[str, Any]:
    inputs, references = _exchanges(corpus.splits[split])
    if corpus.dialogue:
        return reply_figures(outputs, references, tokenised)
    return translation_figures([source for (source,) in inputs], outputs, references, tokenised)


def evaluate(system: Neural, corpus: Texts[Turns], split: str, n_best: int) -> Evaluation:
    bundle, network = system.bundle, system.bundle.networks[0]
    _check_kind(bundle.codec, corpus)
    inputs, references = _exchanges(corpus.splits[split])
    if not corpus.dialogue and (
        cut := sum(len(bundle.codec.source.encode(s)) > MAX_INPUT_TOKENS for (s,) in inputs)
    ):
        notice(f"only the first {MAX_INPUT_TOKENS:,} tokens were read of {cut:,} sentences")
    started = time.perf_counter()
    outputs = system.write(inputs, n_best)
    seconds, best = time.perf_counter() - started, [first for first, *_ in outputs]
    encoded = encode(bundle, corpus.splits[split])
    figures = _figures(corpus, split, best, bundle.codec.target.unit == "spaces")
    figures["perplexity"] = perplexity(network, encoded)
    if isinstance(network, Vhred):

        def divergence(batch: Batch) -> Losses:
            return Losses(network.inferred(network.with_noise(batch))[1])

        figures["kl"] = float(Sentences(network, *encoded).nll(divergence).mean())
    shown = spread(list(zip((turns[-1] for turns in inputs), best, references, strict=True)))
    lines = [f" {TURN_END} ".join(turns) for turns in inputs]
    return Evaluation(lines, outputs, figures, seconds, [("input", "output", "reference"), *shown])


def score_file(options: "Score") -> None:
    corpus = load_pairs(options.data, options.seed, options.languages, dialogue=False)
    notice(*corpus.notices)
    outputs = read_texts(options.outputs, sum(len(turns) - 1 for turns in corpus.splits[options.split]))
    figures = _figures(corpus, options.split, outputs, corpus.unit == "spaces")
    report(f"{corpus.name}, {options.split}", Evaluation([], [], figures, 0, []), options.json)


def alignment(bundle: Bundle, turns: Turns) -> tuple[list[str], list[str], np.ndarray]:
    """The best output's tokens, the source's, and the (T,S) attention weights."""
    codec, network = bundle.codec, bundle.networks[0]
    assert isinstance(network, Seq2seq)
    condition = writing.condition(bundle, list(map(codec.source.recognise, turns)))
    ids = writing.best_ids(bundle, [condition], 1, False)[0][0]
    kept = zip(turns[len(turns) - len(condition) :], condition, strict=True)
    words = [
        w.strip() for turn, read in kept for w in (*tokenise(turn, codec.source.unit)[-len(read) :], "(end)")
    ]
    weights = network.read(
        Sentences(network, [condition], [ids]).batch(torch.tensor([0]), len(ids) + 1)
    ).trace
    assert weights is not None
    order = (
        [*reversed(range(len(words) - 1)), len(words) - 1] if network.backwards else list(range(len(words)))
    )
    said = [codec.vocabulary.tokens[index].strip() for index in ids]
    return [*said, "(end)"], words, weights[:, 0, order].detach().numpy()


def pictures(bundle: Bundle, run: Path, text: str | None) -> Pictures:
    from train import plots

    network, drawn = bundle.networks[0], {}
    assert isinstance(network, TextWriter)
    lines = [line for line in runs.read_inputs(run) if len(line) < MAX_INPUT_TOKENS]
    inputs = [writing.read(bundle, line) for line in lines[:: max(1, len(lines) // PLOTTED)]]
    conditions = [
        writing.condition(bundle, list(map(bundle.codec.source.recognise, turns))) for turns in inputs
    ]
    if not inputs or not any(conditions):
        return {}
    if isinstance(network, Seq2seq) and network.decoder.first is not None:
        turns = (
            writing.read(bundle, text)
            if text
            else min(inputs, key=lambda t: abs(len(" ".join(t).split()) - 13))
        )
        drawn["attention.png"] = plots.attention(turns[-1], *alignment(bundle, turns))
    labels = [turns[-1] for turns in inputs]
    vectors = network.encoding(network.given(conditions)).numpy()
    groups = [" ".join(label.split()[:2]) for label in labels]
    return drawn | {"encodings.png": plots.projection("Encodings of test inputs", vectors, labels, groups)}
