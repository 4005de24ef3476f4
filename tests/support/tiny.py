"""Small models over the demo corpus."""

from functools import cache

import torch

from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.options import Architecture, Decoding
from rnnlg_cuda.text import Codec
from train.corpora import load_corpus
from train.encoding import encode


@cache
def demo():
    corpus = load_corpus("demo", 1)
    codec = Codec.fit(corpus.train, corpus.style)
    return corpus, codec, (encode(codec, corpus.train[:200]), encode(codec, corpus.valid[:30]))


def bundle(*names, hidden=12, dropout=0.0, gates_see_act=False, **decoding):
    torch.manual_seed(0)
    return Bundle.fresh(
        list(names), demo()[1], Architecture(hidden, dropout, gates_see_act), Decoding(**decoding)
    )
