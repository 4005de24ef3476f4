"""`report`: how a corpus is read."""

from train.console import notice
from train.corpora import load_corpus, report
from train.options import Report


def run(name: str, options: Report) -> None:
    corpus = load_corpus(options.data, options.seed)
    notice(*corpus.notices)
    print(report(corpus))
