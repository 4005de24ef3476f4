"""Corpora: public ones by name, the demos, and people's own files. The names here are for dialogue acts."""

from train.corpora.corpus import Corpus
from train.corpora.counterfeit import counterfeit
from train.corpora.download import toolkit_resource
from train.corpora.folders import save_corpus
from train.corpora.load import NAMES, load_corpus, read_benchmark
from train.corpora.report import report
from train.corpora.word_vectors import read_word_vectors

__all__ = [
    "NAMES",
    "Corpus",
    "counterfeit",
    "load_corpus",
    "read_benchmark",
    "read_word_vectors",
    "report",
    "save_corpus",
    "toolkit_resource",
]
