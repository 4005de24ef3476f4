"""Generators that need no neural network, and how each is fitted to a corpus."""

from collections.abc import Callable
from typing import Any

from rnnlg_cuda.families.acts.baselines.base import ActBaseline
from rnnlg_cuda.families.acts.baselines.knn import Knn
from rnnlg_cuda.families.acts.baselines.memory import file_sentences
from rnnlg_cuda.families.acts.baselines.template import Template
from rnnlg_cuda.families.acts.text.codec import Codec
from train.families.acts.baselines.bagel import Bagel
from train.families.acts.baselines.hdc import Hdc
from train.families.acts.baselines.ngram import Ngram
from train.families.acts.baselines.planner import Planner
from train.families.acts.corpus import Corpus
from train.families.acts.options import KnnOptions, TemplateOptions
from train.readers.files import read_text


def fit_knn(corpus: Corpus, options: KnnOptions, seed: int) -> Knn:
    examples = corpus.train + corpus.valid if options.use_valid else corpus.train
    codec = Codec.fit(examples, corpus.style, min_count=1)
    groups = {key: list(dict.fromkeys(group)) for key, group in file_sentences(codec, examples).items()}
    return Knn(codec, groups, seed)


def fit_template(corpus: Corpus, options: TemplateOptions, seed: int) -> Template:
    """Nothing is learnt: the corpus only decides the form in which outputs are scored."""
    return Template(read_text(options.rules), corpus.style == "benchmark", str(options.rules))


# Each one's class, and what builds it from a corpus, its own class of options and a seed.
BASELINES: dict[str, tuple[type[ActBaseline], Callable[[Corpus, Any, int], ActBaseline]]] = {
    "knn": (Knn, fit_knn),
    "ngram": (Ngram, Ngram.fit),
    "template": (Template, fit_template),
    "hdc": (Hdc, Hdc.fit),
    "bagel": (Bagel, Bagel.fit),
    "planner": (Planner, Planner.fit),
}
