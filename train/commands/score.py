"""`score`: score a file of outputs."""

from train.console import notice, print_figures
from train.corpora import load_corpus
from train.metrics import read_outputs, score
from train.options import Score


def run(name: str, options: Score) -> None:
    corpus = load_corpus(options.data, options.seed)
    notice(*corpus.notices)
    examples = corpus.splits[options.split]
    figures = score(corpus, examples, read_outputs(options.outputs, examples))
    print_figures(f"{corpus.name}, {options.split}", figures, options.json)
