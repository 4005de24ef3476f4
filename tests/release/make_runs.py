"""Trains tiny runs with a release's own code, and records what they give. `make_fixtures.py` calls this."""

import json
import pickle
import pkgutil
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
from usage import FIXTURES, attempt, figures, generated, rnnlg

ACTS = ["inform(name='Seven Days';food=Chinese)", "?request(area)", "goodbye()"]
PROMPTS = ["The old fox", "Now the"]
GERMAN = ["Heute hat der alte Fuchs den Hut gefunden."]
TURNS = ["Hello! __eou__ Hi there.", "Do you like music?"]
TINY = "--hidden 5 --epochs 4 --learning-rate 0.08 --batch-size 16 --beam 2 --n-best 1 --device cpu"
FOR_ACTS = f"{TINY} --share 0.15 --candidates 2 --max-length 34"
FOR_TEXT = f"{TINY} --share 0.4 --max-length 16"
# name: (command, inputs, the number of checkpoints after which it is interrupted, if at all)
FIRST = {
    "sclstm": (f"sclstm {FOR_ACTS} --rerankers backward classifier", ACTS, 6),
    "sclstm-ensemble": (f"sclstm {FOR_ACTS} --gates-see-act --ensemble 2", ACTS, 0),
    "hlstm": (f"hlstm {FOR_ACTS}", ACTS, 2),
    "hlstm-discriminative": (
        "hlstm --init hlstm --objective discriminative --share 0.1 --epochs 3 --learning-rate 0.03"
        " --n-best 1 --device cpu",
        ACTS,
        1,
    ),
    "encdec": (f"encdec {FOR_ACTS}", ACTS, 2),
    "lm": (f"lm {FOR_TEXT}", PROMPTS, 2),
    "lm-gru": (f"lm {FOR_TEXT} --kind gru --layers 1 --tokens spaces", PROMPTS, 0),
    "lm-rnn": (f"lm {FOR_TEXT} --kind rnn --layers 1 --tokens characters", PROMPTS, 0),
    "lm-feedforward": (f"lm {FOR_TEXT} --kind feedforward", PROMPTS, 2),
    "lm-ngram": ("lm --kind ngram --order 3 --share 0.1", PROMPTS, 0),
    "seq2seq": (f"seq2seq {FOR_TEXT}", GERMAN, 2),
    "seq2seq-plain": (
        f"seq2seq {FOR_TEXT} --cell gru --attention none --encoder reversed --layers 2",
        GERMAN,
        0,
    ),
    "poetry": (f"poetry {TINY} --share 0.1", ["春風 孤舟"], 2),
    "hred": (f"hred {FOR_TEXT}", TURNS, 2),
    "vhred": (f"vhred {FOR_TEXT} --latent 2", TURNS, 2),
    "ndm": (f"ndm {TINY} --share 0.2 --max-length 24 --consensus 4", ["I want thai food."], 2),
    "knn": ("knn --share 0.4 --n-best 1", ACTS, 0),
    "ngram": ("ngram --share 0.4 --order 3 --candidates 5 --n-best 1", ACTS, 0),
    "template": ("template --rules rules.txt --n-best 1", ACTS, 0),
    "hdc": ("hdc --data handcrafted --n-best 1", ACTS, 0),
    "imported": ("import toolkit.model", ["inform(name=Aroma)"], 0),
}
RECORDS = ['[{"type": "departure", "ship": "Argo", "port": "Volos", "status": "new"}]']
LOG = ["user Zoë deleted Q3_report.v2.xlsx", "user ann deleted notes(1).txt"]
# These are tested without kernels, since each cell would take seconds to compile.
PLAIN = "--no-fused --layers 1"
SECOND = {
    "sclstm": (f"sclstm {FOR_ACTS} --rerankers backward classifier", ACTS, 6),
    "hlstm": (f"hlstm {FOR_ACTS} --no-checker", ACTS, 0),
    "encdec": (f"encdec {FOR_ACTS} --data handcrafted --share 1", ACTS, 0),
    "lm": (f"lm {FOR_TEXT} --tokens subwords", PROMPTS, 0),
    "lm-feedforward": (f"lm {FOR_TEXT} --kind feedforward", PROMPTS, 0),
    "lm-ngram": FIRST["lm-ngram"],
    "lm-gallery-cell": (f"lm {FOR_TEXT} --cell MogrifierLSTM {PLAIN}", PROMPTS, 0),
    "lm-own-cell": (f"lm {FOR_TEXT} --cell own_cell.py:Started {PLAIN}", PROMPTS, 0),
    "seq2seq": (f"seq2seq {FOR_TEXT} --tokens subwords", GERMAN, 0),
    "seq2seq-copy": (f"seq2seq {FOR_TEXT} --copy --hidden 12", LOG, 2),
    "parse": (f"parse {TINY} --share 0.2", ["The fox hid a brown hat ."], 2),
    "poetry": (f"poetry {TINY} --share 0.1 --rhyme", ["春風 孤舟"], 0),
    "hred": (f"hred {FOR_TEXT}", TURNS, 0),
    "hred-persona": (f"hred {FOR_TEXT} --persona --addressees", TURNS, 0),
    "vhred": (f"vhred {FOR_TEXT} --latent 2", TURNS, 0),
    "ndm": (FIRST["ndm"][0], ["I want thai food."], 0),
    "handwriting": (
        "handwriting --data strokes.jsonl --hidden 5 --layers 2 --components 2 --epochs 2 --no-fused",
        ["a"],
        0,
    ),
    "caption": (f"caption {TINY} --share 0.2 --max-length 10", ["picture.png"], 2),
    "selective": (f"selective {TINY} --share 0.1 --max-length 16 --no-fused", RECORDS, 0),
    "bagel": ("bagel --share 0.3 --beam 5 --candidates 2 --n-best 1", ACTS[:1], 0),
    "planner": ("planner --share 0.3 --plans 3 --n-best 1", ACTS[:1], 0),
    **{name: FIRST[name] for name in ("knn", "ngram", "template", "hdc", "imported")},
}
RELEASES = {"bff6778": FIRST, "5d525f9": SECOND}
OWN_CELL = """import torch


class Started(torch.nn.Module):
    def __init__(self, inputs, H):
        super().__init__()
        self.gru = torch.nn.GRUCell(inputs, H)

    def initial_state(self, x):
        return x.new_full((len(x), self.gru.hidden_size), 0.5)

    def forward(self, x, h):
        return self.gru(x, h)
"""
RULES = """inform(name=$N;food=$F) -> $N serves $F food.
request(area) -> Which part of town?
goodbye() -> Goodbye!
"""


def write_inputs():
    """What the commands that have no demo of their own read."""
    Path("rules.txt").write_text(RULES)
    Path("handcrafted").mkdir()
    rows = zip(ACTS, ["Seven Days serves Chinese food.", "Which part of town?", "Goodbye!"], strict=True)
    text = json.dumps([[act, sentence, sentence] for act, sentence in rows])
    for split in ("train", "valid", "test"):
        Path(f"handcrafted/{split}.json").write_text(text)
    Path("vocab").write_text("\n".join(["<unk>", "</s>", "is", "SLOT_NAME", "SLOT_TYPE", "or"]))
    features = (
        "a.bye a.inform sv.name._1 sv.name._2 sv.type._1 sv.NONE.NONE s.name s.type s.NONE v._1 v._2 v.NONE"
    )
    Path("feat_template.txt").write_text("\n".join(features.split()))
    rng = np.random.default_rng(0)
    model = {
        "model": {"self.gentype": "hlstm", "self.dh": 4, "self.di": 6},
        "data": {"self.domain": "hotel", "self.vocabfile": "vocab"},
        "params": {"self.params_np": [rng.normal(size=size) for size in [(6, 4), (12, 16), (6, 4), (4, 6)]]},
    }
    Path("toolkit.model").write_bytes(pickle.dumps(model, protocol=3))


def write_further_inputs():
    from train.families.caption.demo import drawing
    from train.families.handwriting.demo import demo_lines

    Path("own_cell.py").write_text(OWN_CELL)
    drawing([("red", "ring", 0, 0), ("blue", "square", 2, 3)]).save("picture.png")
    lines = sorted(demo_lines(), key=lambda line: len(line["text"]))[:20]
    for line in lines:
        line["strokes"] = [[round(move, 2) for move in stroke] for stroke in line["strokes"]]
    Path("strokes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return ["own_cell.py", "picture.png", "strokes.jsonl"]


def flags_for_use(command):
    """Those of a training command that must be given again when its run is used."""
    words = command.split()
    own_cell = [word for word in words if ".py:" in word]
    return ["--no-fused"] * ("--no-fused" in words) + ["--cell"] * len(own_cell) + own_cell


def interrupted(training, arguments, after):
    def write_then_stop(*given):
        write(*given)
        if writes.call_count == after:
            raise KeyboardInterrupt

    write = training.write_tensors
    with mock.patch.object(training, "write_tensors", side_effect=write_then_stop) as writes:
        status, _, err = attempt(*arguments)
    assert status == 130, err


def make_runs(release):
    """A folder has the finished run's model, beside the checkpoint that the interruption left."""
    runs, first = RELEASES[release], release == "bff6778"
    training = pkgutil.resolve_name("train.training" if first else "train.engine.training")
    write_inputs()
    files = ["handcrafted"] if first else ["handcrafted", *write_further_inputs()]
    expected, here = {}, f"{Path.cwd()}/"
    for name, (command, inputs, after) in runs.items():
        run, model = Path(name), command.split()[0]
        checkpoint = run / "checkpoint.safetensors"
        if after:
            interrupted(training, [*command.split(), "--out", run], after)
            left = checkpoint.read_bytes()
            rnnlg(model, "--resume", "--out", run, "--device", "cpu")
            checkpoint.write_bytes(left)
        else:
            rnnlg(*command.split(), "--out", run)
            checkpoint.unlink(missing_ok=True)
        (run / "test.outputs.jsonl").unlink(missing_ok=True)
        # Paths become relative to the folder of runs, which is the tests' working folder.
        (run / "config.json").write_text((run / "config.json").read_text().replace(here, ""))
        flags = flags_for_use(command)
        expected[name] = {
            "command": model,
            "inputs": inputs,
            "generated": generated(run, inputs, flags),
            "resumes": bool(after),
            "figures": None if model == "import" else figures(run, flags),
        } | ({"flags": flags} if flags else {})

    def anonymous(member):
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(FIXTURES / f"runs-{release}.tar.xz", "w:xz") as archive:
        for name in [*runs, *files]:
            archive.add(name, filter=anonymous)
    return expected
