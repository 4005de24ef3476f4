"""Keyword-planned quatrains."""

from collections.abc import Sequence
from contextlib import suppress

from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.poetry.codec import Poem, VerseCodec
from rnnlg_cuda.families.poetry.family import FAMILY, Query
from rnnlg_cuda.families.poetry.generation import PoemBundle
from rnnlg_cuda.families.poetry.options import PoemDecoding
from train.engine.task import Evaluation, Examples, Source, best_of, decoded, samples
from train.engine.tokens import UNCONDITIONED, Encoded, TokenTask, perplexity
from train.families.poetry.corpus import load_poems
from train.families.poetry.metrics import LABELS, poem_figures, rhyme_figures
from train.families.poetry.options import TrainPoetry
from train.readers.texts import Texts

QUERIES = 200


def encode(codec: VerseCodec, poems: Sequence[Poem], keywords: bool = True) -> Encoded:
    briefs = [
        codec.brief(codec.planner.keyword(line) if keywords else "", poem.lines[:i], len(line))
        for poem in poems
        for i, line in enumerate(poem.lines)
    ]
    return Encoded(briefs, [codec.lexicon.encode(line) for poem in poems for line in poem.lines])


class PoetryTask(TokenTask[Texts[Poem], VerseCodec, TrainPoetry]):
    family, labels = FAMILY, LABELS

    def load(self, source: Source, model: str) -> Texts[Poem]:
        return load_poems(source["data"], source["seed"])

    def codec(
        self, model: str, corpus: Texts[Poem], options: TrainPoetry, earlier: VerseCodec | None
    ) -> VerseCodec:
        codec = earlier or VerseCodec.fit(corpus.train, options.recipe.min_count)
        if options.decoding.tones == "regulated" and not codec.patterns:
            raise InputError(f"{corpus.name} gives no tones, which --tones regulated needs")
        if options.decoding.rhyme and not codec.rhymes:
            raise InputError(f"too few poems of {corpus.name} share their rhymes for --rhyme to learn any")
        return codec

    def examples(self, bundle: PoemBundle, corpus: Texts[Poem], options: TrainPoetry) -> Examples:
        planned = encode(bundle.codec, corpus.train)
        free = encode(bundle.codec, corpus.train[::UNCONDITIONED], keywords=False)
        train = Encoded([*planned.conditions, *free.conditions], [*planned.sentences, *free.sentences])
        return {"poetry": (train, encode(bundle.codec, corpus.valid))}

    def evaluate(
        self, system: Neural[VerseCodec, PoemDecoding], corpus: Texts[Poem], split: str, n_best: int
    ) -> Evaluation:
        """The queries are held-out poems' titles, or where there is none to use, their first lines."""
        codec, network, poems = system.codec, system.bundle.networks[0], corpus.splits[split]
        plans: dict[str, Query] = {}
        for query in [*(poem.title for poem in poems), *(poem.lines[0] for poem in poems)]:
            if len(plans) < QUERIES and query.strip():
                with suppress(InputError):
                    plans[query] = system.read(query)
        if not plans:
            raise InputError(f"the model knows no character of the {split} split")
        outputs, seconds = decoded(system, list(plans.values()), n_best)
        best, keywords = best_of(outputs), [query.plan for query in plans.values()]
        figures = {
            "perplexity": perplexity(network, encode(codec, poems), ends=False),
            "perplexity_without_keywords": perplexity(network, encode(codec, poems, False), ends=False),
        } | poem_figures(codec, keywords, best, system.bundle.decoding.line_length, corpus.train)
        if codec.rhymes:
            figures |= rhyme_figures(codec, best, poems)
        shown = samples(query=plans, keywords=map(" ".join, keywords), poem=best)
        return Evaluation(list(plans), outputs, figures, seconds, shown)


TASK = PoetryTask()
