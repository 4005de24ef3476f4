"""Small models over the demo corpora."""

from dataclasses import replace
from functools import cache

import torch

from rnnlg_cuda.models import MODELS
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.options import Architecture, Decoding
from rnnlg_cuda.text import Codec
from train import training_options
from train.corpora import load_corpus
from train.families import family_of
from train.families.acts import encode

# Every network, then the options that change one's structure.
VARIANTS = [
    *((name, {}) for name in MODELS),
    ("sclstm", {"gates_see_act": True}),
    ("lm", {"kind": "gru", "layers": 1}),
    ("lm", {"kind": "rnn", "layers": 3}),
    ("feedforward", {"order": 2}),
    ("seq2seq", {"cell": "gru", "layers": 3}),
    ("seq2seq", {"layers": 2, "encoder": "reversed", "attention": "none"}),
    ("hred", {"cell": "lstm", "layers": 2}),
    ("hred", {"context": 0}),
    ("ndm", {"attention": "none"}),
]
COMMAND_OF = {"backward": "sclstm", "classifier": "sclstm", "feedforward": "lm", "tracker": "ndm"}


def label(value):
    return ",".join(map(str, value.values())) if isinstance(value, dict) else None


def _defaults(command):
    """Not from `train.cli`, since the GPU tests run without the command line's packages."""
    return getattr(training_options, command.capitalize(), training_options.Acts)()


@cache
def corpus(command):
    return family_of(command).load({"data": "demo", "seed": 1}, command).share(0.1)


@cache
def _codec(command):
    return family_of(command).parts(command, corpus(command), _defaults(command), None)[1]


def learner(name, hidden=12, dropout=0.0, **layout):
    """A bundle of that one network, and its training and validation splits."""
    command = COMMAND_OF.get(name, name)
    options = _defaults(command)
    architecture = replace(options.architecture, hidden=hidden, dropout=dropout, **layout)
    torch.manual_seed(0)
    made = Bundle.fresh([name], _codec(command), architecture, options.decoding)
    return made, family_of(command).lessons(made, corpus(command), options.recipe)[name]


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
