"""Corpora of dialogue acts, for programs: loading, saving, describing and counterfeiting them."""

from train.families.acts.corpus import Corpus
from train.families.acts.counterfeit import counterfeit
from train.families.acts.loading import NAMES, load_corpus, read_benchmark, save_corpus
from train.families.acts.report import report
from train.readers.download import toolkit_resource
from train.readers.word_vectors import read_word_vectors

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
