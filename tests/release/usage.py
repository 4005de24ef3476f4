"""How the release was used to make the fixtures, and how the tests use today's code in the same way.

Only the command line and public names appear here, so none of it changes when the source is rearranged.
"""

import dataclasses
import inspect
import io
import json
import pkgutil
import runpy
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import torch

FIXTURES = Path(__file__).resolve().parent / "fixtures"
PUBLIC = [
    "rnnlg_cuda",
    *(f"rnnlg_cuda.{name}" for name in ("nn", "ops", "decoding")),
    "train.corpora",
    "train.metrics",
]
ONLY_IN_THE_DOCS = ["rnnlg_cuda.kernels", "rnnlg_cuda.reference", "rnnlg_cuda.__version__"]


def attempt(*arguments):
    """`python -m train ...` in this process: its exit status, stdout and stderr."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    argv = ["rnnlg", *map(str, arguments)]
    with redirect_stdout(out), redirect_stderr(err), mock.patch("sys.argv", argv):
        try:
            runpy.run_module("train", run_name="__main__")
        except SystemExit as stop:
            status = stop.code or 0
    return status, out.getvalue(), err.getvalue()


def rnnlg(*arguments):
    status, out, err = attempt(*arguments)
    assert status == 0, err
    return out


def parses(line):
    """Each line names a missing file, `nowhere`. A command looks for it only once its flags are accepted."""
    status, _, err = attempt(*line.split())
    return status == 1 and "nowhere" in err and "--help" not in err


def figures(run, flags=()):
    return json.loads(rnnlg("evaluate", run, "--json", "--device", "cpu", *flags))


def generated(run, inputs, flags=()):
    return rnnlg("generate", run, *inputs, "--device", "cpu", *flags).splitlines()


def modules():
    """name: (a module, its arguments in a call)."""
    from rnnlg_cuda import fuse, nn

    torch.manual_seed(0)
    x, h, c, d, sources = (torch.rand(size) for size in [(4, 2, 3), (2, 4), (2, 4), (2, 5), (2, 3, 2)])
    lengths = torch.tensor([4, 2])
    made = {
        "LSTM": (nn.LSTM(3, 4, 2, bidirectional=True, dropout=0.1, recurrent_dropout=0.1), [x]),
        "LSTM with a projection": (nn.LSTM(3, 4, proj_size=2), [x]),
        "GRU": (nn.GRU(3, 4, batch_first=True), [x]),
        "RNN": (nn.RNN(3, 4, 1, "relu", bias=False), [x]),
        "LSTMCell": (nn.LSTMCell(3, 4), [x[:, 0]]),
        "GRUCell": (nn.GRUCell(3, 4), [x[:, 0]]),
        "SCLSTM": (nn.SCLSTM(3, 4, 5, bias=False), [x, d, lengths]),
        "SCLSTM whose gates see the act": (nn.SCLSTM(3, 4, 5, gates_see_act=True), [x, d]),
        "SCLSTMCell": (nn.SCLSTMCell(3, 4, 5), [x[0], (h, c, d)]),
        "AdditiveAttention": (nn.AdditiveAttention(4, 2, 3), [h, sources]),
        "AttentionDecoder": (nn.AttentionDecoder(3, 4, 2, 3), [x, sources, lengths]),
        "AttentionDecoder of GRUs": (
            nn.AttentionDecoder(3, 4, 2, 3, "gru", query_sees_input=True),
            [x, sources],
        ),
    }
    for kind in ("LSTM", "GRU", "RNN", "LSTMCell", "GRUCell"):
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), getattr(torch.nn, kind)(3, 4))
        made[f"a fused model with {kind}"] = fuse(model), [x[:, 0] if "Cell" in kind else x]
    return {name: (module.eval(), arguments) for name, (module, arguments) in made.items()}


def results(objects):
    """Uses what a checkpoint may hold beside a module, and the scorer as the manual shows it."""
    from rnnlg_cuda import decoding
    from train.corpora import load_corpus
    from train.metrics import References, score, sentence_bleu

    demo, logits = load_corpus("demo", seed=1), objects["logits"]
    corpus = dataclasses.replace(demo, **{name: rows[:8] for name, rows in demo.splits.items()})
    (found,) = decoding.beam_search(
        lambda tokens, state: (logits[tokens], state),
        (torch.zeros(1, 1),),
        start=0,
        end=0,
        beam=3,
        constraint=objects["constraint"],
    )
    return {
        "tokens": [list(found[0].tokens), list(objects["hypothesis"].tokens)],
        "sentence_bleu": sentence_bleu(
            ["thank", "you", "all"], References([["thank", "you"], ["good", "bye"]])
        ),
        "score": score(corpus, corpus.test, [[example.text.partition(" ")[2]] for example in corpus.test]),
        "errors": [str(error) for error in objects["errors"]],
    }


def parameters(name):
    """[name, kind, default] for each parameter of what a dotted name stands for."""
    found = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def schemas():
    from rnnlg_cuda import nn, ops  # noqa: F401  (importing them defines the operators)

    found = torch._C._jit_get_all_schemas()
    return sorted(str(schema) for schema in found if schema.name.startswith("rnnlg_cuda::"))
