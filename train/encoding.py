"""A split as ids."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnlg_cuda import InputError
from rnnlg_cuda.text import Codec, Example, Meaning
from train.corpora import Corpus


class Encoded(NamedTuple):
    meanings: list[Meaning]
    sentences: list[list[int]]


def encode(codec: Codec, examples: Sequence[Example]) -> Encoded:
    meanings = {act: codec.meaning(act, strict=False) for act in {example.act for example in examples}}
    return Encoded([meanings[example.act] for example in examples], list(map(codec.encode, examples)))


def check_style(codec: Codec, corpus: Corpus) -> None:
    """The benchmark's normaliser must never touch anyone else's text, nor be missing from its own."""
    if codec.style != corpus.style:
        trained = f"the run was trained on text in the {codec.style} style"
        raise InputError(f"{trained}, and {corpus.name} has the {corpus.style} style")
