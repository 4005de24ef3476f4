"""Language models: recurrent, feed-forward and n-gram."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.run_format import CONFIG
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.lm.family import FAMILY
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import UNK
from rnnlg_cuda.text.lexicon import TextCodec, Unit, tokenise
from train.engine.objectives import LossFunction, Objective
from train.engine.task import Evaluation, Examples, Source, best_of, decoded, samples
from train.engine.tokens import Encoded, TokenTask, as_perplexity, starting_lexicon
from train.families.lm.corpus import load_lines
from train.families.lm.objective import Lanes, Stream
from train.families.lm.options import TrainLm
from train.readers.texts import Texts

if TYPE_CHECKING:
    from train.families.lm.baseline import NgramLm

PROMPTS = 100  # held-out lines whose opening is continued
LABELS = {
    "bits_per_character": ("bits a character", "{:.3f}"),
    "unknown_percent": ("unknown tokens", "{:.1f}%"),
}

LmBundle = Bundle[TextCodec, Decoding]


class LmTask(TokenTask[Texts[str], TextCodec, TrainLm]):
    family, labels = FAMILY, LABELS

    def load(self, source: Source, model: str) -> Texts[str]:
        return load_lines(source["data"])

    def codec(self, model: str, corpus: Texts[str], options: TrainLm, earlier: TextCodec | None) -> TextCodec:
        recipe = options.recipe
        lexicon = starting_lexicon(recipe, corpus, earlier.target if earlier else None)
        # A text that marks its own rare words has fixed its vocabulary. Figures compare only with all of it.
        closed = any("<unk>" in line for line in corpus.train)
        return TextCodec(
            lexicon.grown(corpus.train, 1 if closed else recipe.min_count, recipe.max_vocabulary)
        )

    def networks(self, model: str, options: TrainLm, earlier: list[str] | None) -> list[str]:
        name = "feedforward" if options.architecture.kind == "feedforward" else "lm"
        return super().networks(name, options, earlier)

    def examples(self, bundle: LmBundle, corpus: Texts[str], options: TrainLm) -> Examples:
        train, valid = (
            Encoded((), list(map(bundle.codec.target.encode, s))) for s in (corpus.train, corpus.valid)
        )
        return {bundle.names[0]: (train, valid)}

    def objective(
        self,
        bundle: LmBundle,
        network: Any,
        losses: LossFunction,
        splits: tuple[Encoded, Encoded],
        options: TrainLm,
        graphs: bool,
    ) -> Objective:
        return Stream(network, losses, splits[0].sentences, splits[1].sentences, options.recipe.batch_size)

    def evaluate(self, system: Any, corpus: Texts[str], split: str, n_best: int) -> Evaluation:
        """The split is read as one stream, and the end of each line counts as a token."""
        lines, lexicon = corpus.splits[split], system.codec.target
        sentences = list(map(lexicon.encode, lines))
        if isinstance(system, Neural):
            network = system.bundle.networks[0]
            nats = Lanes(network, sentences, 1).nats_a_token(network)
        else:
            nats = system.nats_a_token(sentences)
        figures = {"perplexity": as_perplexity(nats)}
        if lexicon.unit == "characters":
            figures["bits_per_character"] = nats / math.log(2)
        figures["unknown_percent"] = 100 * sum(ids.count(UNK) for ids in sentences) / sum(map(len, sentences))

        opening = 10 if lexicon.unit == "characters" else 3
        unit: Unit = "words" if lexicon.pieces else lexicon.unit
        prompts = ["".join(tokenise(line, unit)[:opening]).strip() for line in lines[:PROMPTS]]
        outputs, seconds = decoded(system, prompts, n_best)
        return Evaluation(
            prompts, outputs, figures, seconds, samples(prompt=prompts, continued=best_of(outputs))
        )

    def fit_baseline(self, model: str, corpus: Texts[str], options: TrainLm) -> "NgramLm":
        from train.families.lm.baseline import NgramLm  # nltk is slow to import

        recipe = options.recipe
        if options.resume or recipe.init or recipe.word_vectors or recipe.ensemble > 1:
            raise InputError("--kind ngram takes none of --resume, --init, --word-vectors and --ensemble")
        codec = self.codec(model, corpus, options, None)
        sentences = list(map(codec.target.encode, corpus.train))
        return NgramLm(codec, options.architecture.order, sentences, options.decoding)

    def open_baseline(self, run: Path, config: Mapping[str, Any], decoding: Decoding) -> "NgramLm":
        from train.families.lm.baseline import NgramLm

        return NgramLm.from_json(config["baseline"], decoding, run / CONFIG)


TASK = LmTask()
