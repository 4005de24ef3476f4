"""Keyword-planned quatrains."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.text.verse import Poem, VerseCodec
from train.corpora.poems import load_poems
from train.corpora.texts import Texts
from train.encoding import UNCONDITIONED, Encoded, perplexity
from train.families import Evaluation, Lessons, Pictures, Source, spread
from train.metrics.poems import poem_figures
from train.recipe import Recipe
from train.systems import Neural
from train.training_options import Poetry

QUERIES = 200


def load(source: Source, model: str) -> Texts[Poem]:
    return load_poems(source["data"], source["seed"])


def parts(
    model: str, corpus: Texts[Poem], options: Poetry, earlier: Bundle | None
) -> tuple[list[str], VerseCodec]:
    codec = earlier.codec if earlier else VerseCodec.fit(corpus.train, options.recipe.min_count)
    if options.decoding.tones == "regulated" and not codec.patterns:
        raise InputError(f"{corpus.name} gives no tones, which --tones regulated needs")
    return earlier.names if earlier else [model] * options.recipe.ensemble, codec


def encode(codec: VerseCodec, poems: Sequence[Poem], keywords: bool = True) -> Encoded:
    briefs = [
        codec.brief(codec.planner.keyword(line) if keywords else "", poem.lines[:i], len(line))
        for poem in poems
        for i, line in enumerate(poem.lines)
    ]
    return Encoded(briefs, [codec.lexicon.encode(line) for poem in poems for line in poem.lines])


def lessons(bundle: Bundle, corpus: Texts[Poem], recipe: Recipe) -> Lessons:
    planned, free = (
        encode(bundle.codec, corpus.train),
        encode(bundle.codec, corpus.train[::UNCONDITIONED], False),
    )
    train = Encoded([*planned.conditions, *free.conditions], [*planned.sentences, *free.sentences])
    return {"poetry": (train, encode(bundle.codec, corpus.valid))}


def evaluate(system: Neural, corpus: Texts[Poem], split: str, n_best: int) -> Evaluation:
    """The queries are held-out poems' titles, or where there is none to use, their first lines."""
    codec, network, poems = system.bundle.codec, system.bundle.networks[0], corpus.splits[split]
    plans: dict[str, tuple[str, ...]] = {}
    for query in [*(poem.title for poem in poems), *(poem.lines[0] for poem in poems)]:
        if len(plans) < QUERIES:
            with suppress(InputError):
                plans[query] = system.read(query)
    if not plans:
        raise InputError(f"the model knows no character of the {split} split")
    started = time.perf_counter()
    outputs = system.write(list(plans.values()), n_best)
    seconds, best = time.perf_counter() - started, [first for first, *_ in outputs]
    figures = {
        "perplexity": perplexity(network, encode(codec, poems), ends=False),
        "perplexity_without_keywords": perplexity(network, encode(codec, poems, False), ends=False),
    } | poem_figures(codec, list(plans.values()), best, system.bundle.decoding.line_length, corpus.train)
    shown = spread(list(zip(plans, map(" ".join, plans.values()), best, strict=True)))
    return Evaluation(list(plans), outputs, figures, seconds, [("query", "keywords", "poem"), *shown])


def pictures(bundle: Bundle, run: Path, text: str | None) -> Pictures:
    return {}
