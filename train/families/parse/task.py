"""Constituency parsing."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.parse.codec import MAX_DEPTH, Parsed, TreeCodec
from rnnlg_cuda.families.parse.family import FAMILY, TreeBundle
from rnnlg_cuda.options import Decoding
from train.console import notice
from train.engine.task import Evaluation, Examples, Source, Task, best_of, decoded, samples
from train.engine.tokens import Encoded
from train.families.parse.corpus import load_trees, parsed
from train.families.parse.metrics import LABELS, bracket_figures
from train.families.parse.options import TrainParse
from train.readers.texts import Texts


def encode(codec: TreeCodec, trees: Sequence[Parsed]) -> Encoded:
    return Encoded([codec.read(tree.words) for tree in trees], list(map(codec.encode, trees)))


def depth(tree: Parsed) -> int:
    return max(accumulate((step[0] == "(") - (step == ")") for step in tree.steps))


class ParseTask(Task[Texts[Parsed], TreeCodec, TrainParse]):
    family, labels = FAMILY, LABELS

    def load(self, source: Source, model: str) -> Texts[Parsed]:
        return load_trees(source["data"], source["seed"], source.get("more_trees"))

    def codec(
        self, model: str, corpus: Texts[Parsed], options: TrainParse, earlier: TreeCodec | None
    ) -> TreeCodec:
        """A run that is continued keeps its labels, and learns new words."""
        codec = TreeCodec.fit(corpus.train, options.recipe.min_count)
        return (
            TreeCodec(earlier.vocabulary, earlier.sources.extended(codec.sources.tokens))
            if earlier
            else codec
        )

    def examples(self, bundle: TreeBundle, corpus: Texts[Parsed], options: TrainParse) -> Examples:
        longest = options.recipe.longest
        train, valid = (
            [tree for tree in split if len(tree.words) <= longest and depth(tree) <= MAX_DEPTH]
            for split in (corpus.train, corpus.valid)
        )
        if not (train and valid):
            raise InputError(f"every training or validation tree has over {longest} words; raise --longest")
        if passed := len(corpus.train) - len(train):
            notice(f"passed over {passed:,} training trees of over {longest} words or {MAX_DEPTH} levels")
        return {"parse": (encode(bundle.codec, train), encode(bundle.codec, valid))}

    def describe(self, split: Encoded) -> str:
        return f"{len(split.sentences):,} trees"

    def dataset(self, network: Any, split: Encoded) -> Sentences:
        return Sentences(network, *split)

    def evaluate(
        self, system: Neural[TreeCodec, Decoding], corpus: Texts[Parsed], split: str, n_best: int
    ) -> Evaluation:
        """Trees are scored as they are printed, after nltk has read them back."""
        truths = corpus.splits[split]
        outputs, seconds = decoded(system, [tree.words for tree in truths], n_best)
        found, inputs = list(map(parsed, best_of(outputs))), [" ".join(tree.words) for tree in truths]
        whole = sum(a.words == b.words for a, b in zip(found, truths, strict=True))
        figures = bracket_figures(found, truths) | {"well_formed_percent": 100 * whole / len(truths)}
        return Evaluation(inputs, outputs, figures, seconds, samples(sentence=inputs, tree=best_of(outputs)))


TASK = ParseTask()
