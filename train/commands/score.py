"""`score`: score a file of outputs."""

from importlib import import_module

from train.console import notice, print_figures
from train.corpora import load_corpus
from train.metrics import read_outputs, score
from train.options import Score


def run(name: str, options: Score) -> None:
    if options.task == "seq2seq" or (
        options.task is None and (options.data == "multi30k" or options.languages)
    ):
        import_module("train.families.seq2seq").score_file(options)
        return
    corpus = load_corpus(options.data, options.seed)
    notice(*corpus.notices)
    examples = corpus.splits[options.split]
    figures = score(corpus, examples, read_outputs(options.outputs, examples))
    print_figures(f"{corpus.name}, {options.split}", figures, options.json)
