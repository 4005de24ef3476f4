"""Texts from records: `selective`."""

from collections.abc import Sequence
from pathlib import Path

from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.families.selective.codec import RecordCodec
from rnnlg_cuda.families.selective.family import FAMILY
from rnnlg_cuda.families.selective.generation import RecordBundle
from rnnlg_cuda.families.selective.records import as_json, records_of
from rnnlg_cuda.options import Decoding
from train.engine import runs
from train.engine.task import Evaluation, Examples, Pictures, Source, best_of, decoded, samples
from train.engine.tokens import Encoded, TokenTask, perplexity
from train.families.selective.corpus import Example, load_examples
from train.families.selective.metrics import LABELS, record_figures
from train.families.selective.options import TrainSelective
from train.families.selective.thinning import with_fewer_records
from train.readers.texts import Texts

Corpus = Texts[Example]


def encode(codec: RecordCodec, examples: Sequence[Example]) -> Encoded:
    return Encoded(
        [codec.table(records) for records, _ in examples], [codec.encode(*one) for one in examples]
    )


class SelectiveTask(TokenTask[Corpus, RecordCodec, TrainSelective]):
    family, labels = FAMILY, LABELS

    def load(self, source: Source, model: str) -> Corpus:
        return load_examples(source["data"], source["seed"])

    def codec(
        self, model: str, corpus: Corpus, options: TrainSelective, earlier: RecordCodec | None
    ) -> RecordCodec:
        return (earlier or RecordCodec()).grown(corpus.train, options.recipe.min_count)

    def examples(self, bundle: RecordBundle, corpus: Corpus, options: TrainSelective) -> Examples:
        train = corpus.train + with_fewer_records(bundle.codec, corpus.train)
        return {bundle.names[0]: (encode(bundle.codec, train), encode(bundle.codec, corpus.valid))}

    def evaluate(
        self, system: Neural[RecordCodec, Decoding], corpus: Corpus, split: str, n_best: int
    ) -> Evaluation:
        examples = corpus.splits[split]
        inputs, texts = zip(*examples, strict=True)
        outputs, seconds = decoded(system, inputs, n_best)
        figures = record_figures(examples, best := best_of(outputs))
        figures["perplexity"] = perplexity(system.bundle.networks[0], encode(system.codec, examples))
        shown = samples(records=(str(len(one)) for one in inputs), output=best, reference=texts)
        return Evaluation(list(map(as_json, inputs)), outputs, figures, seconds, shown)

    def references(self, corpus: Corpus, split: str) -> list[list[str]]:
        return [[text] for _, text in corpus.splits[split]]

    def pictures(self, bundle: RecordBundle, run: Path, text: str | None) -> Pictures:
        from train.families.selective.plots import heat_map

        if text:
            return {"attention.png": heat_map(bundle, FAMILY.read(bundle.codec, text))}
        records = min(map(records_of, runs.read_inputs(run)), key=lambda one: abs(len(one) - 8))
        return {"attention.png": heat_map(bundle, records)}


TASK = SelectiveTask()
