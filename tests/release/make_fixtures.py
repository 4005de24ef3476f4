"""Remakes `fixtures/` with the release's own code, from the synthetic demo corpora.

    git worktree add ../release bff6778
    python tests/release/make_fixtures.py ../release

Never remake them to let a test pass: a failure means that today's code has broken the release's users.
This script alone may use the release's private names, since it runs no other code.
"""

import dataclasses
import inspect
import json
import pickle
import pkgutil
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import typing
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from usage import (
    FIXTURES,
    ONLY_IN_THE_DOCS,
    PUBLIC,
    attempt,
    figures,
    generated,
    modules,
    parameters,
    parses,
    results,
    rnnlg,
    schemas,
)

RELEASE = "bff6778"
ACTS = ["inform(name='Seven Days';food=Chinese)", "?request(area)", "goodbye()"]
PROMPTS = ["The old fox", "Now the"]
GERMAN = ["Heute hat der alte Fuchs den Hut gefunden."]
TURNS = ["Hello! __eou__ Hi there.", "Do you like music?"]
TINY = "--hidden 5 --epochs 4 --learning-rate 0.08 --batch-size 16 --beam 2 --n-best 1 --device cpu"
FOR_ACTS = f"{TINY} --share 0.15 --candidates 2 --max-length 34"
FOR_TEXT = f"{TINY} --share 0.4 --max-length 16"
# name: (command, inputs, the number of checkpoints after which it is interrupted, if at all)
RUNS = {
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
RULES = """inform(name=$N;food=$F) -> $N serves $F food.
request(area) -> Which part of town?
goodbye() -> Goodbye!
"""
# Each of these is refused beside some other flag, so it gets a line of its own.
ALONE = {"--resume", "--no-fused", "--reference", "--embeddings-from", "--decoder-from"}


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


def interrupted(arguments, after):
    from train import training

    def write_then_stop(*given):
        write(*given)
        if writes.call_count == after:
            raise KeyboardInterrupt

    write = training.write_tensors
    with mock.patch.object(training, "write_tensors", side_effect=write_then_stop) as writes:
        status, _, err = attempt(*arguments)
    assert status == 130, err


def make_runs():
    """A folder has the finished run's model, beside the checkpoint that the interruption left."""
    write_inputs()
    expected, here = {}, f"{Path.cwd()}/"
    for name, (command, inputs, after) in RUNS.items():
        run, model = Path(name), command.split()[0]
        checkpoint = run / "checkpoint.safetensors"
        if after:
            interrupted([*command.split(), "--out", run], after)
            left = checkpoint.read_bytes()
            rnnlg(model, "--resume", "--out", run, "--device", "cpu")
            checkpoint.write_bytes(left)
        else:
            rnnlg(*command.split(), "--out", run)
            checkpoint.unlink(missing_ok=True)
        (run / "test.outputs.jsonl").unlink(missing_ok=True)
        # Paths become relative to the folder of runs, which is the tests' working folder.
        (run / "config.json").write_text((run / "config.json").read_text().replace(here, ""))
        expected[name] = {"command": model, "inputs": inputs, "generated": generated(run, inputs)}
        expected[name] |= {"resumes": bool(after), "figures": None if model == "import" else figures(run)}

    def anonymous(member):
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(FIXTURES / "runs.tar.xz", "w:xz") as archive:
        for name in [*RUNS, "handcrafted"]:
            archive.add(name, filter=anonymous)
    return expected


def make_pickles():
    from rnnlg_cuda import BackendError, InputError, decoding

    with torch.no_grad():
        saved = {name: (module, given, module(*given)) for name, (module, given) in modules().items()}
    torch.save(saved, FIXTURES / "modules.pt")
    objects = {
        "constraint": decoding.SlotComplete([{2: 1, 3: 2}], [2, 3, 4], 6, 0),
        "hypothesis": decoding.Hypothesis((1, 2), -3.0, -1.0),
        "errors": [InputError("one cause"), BackendError("another")],
        "logits": torch.randn(6, 6),
    }
    torch.save(objects, FIXTURES / "objects.pt")
    return results(objects)


def flags_of(kind):
    """(flag, the values to try) for each field of a command's options. A positional has no flag."""
    import tyro

    hints, marked = (typing.get_type_hints(kind, include_extras=extras) for extras in (False, True))
    for field in dataclasses.fields(kind):
        hint, flag = hints[field.name], "--" + field.name.replace("_", "-")
        if dataclasses.is_dataclass(hint):
            yield from flags_of(hint)
            continue
        parts = [hint, *typing.get_args(hint)]
        literal = next((part for part in parts if typing.get_origin(part) is typing.Literal), None)
        if hint is bool:
            flag, values = flag.replace("--", "--no-") if field.default else flag, [""]
        elif literal:
            values = typing.get_args(literal)
        elif Path in parts or str in parts:
            values = [{"device": "cpu", "languages": "de en", "out": "out"}.get(field.name, "nowhere")]
        else:
            values = [1 if field.default is None else field.default]
        yield "" if tyro.conf.Positional in getattr(marked[field.name], "__metadata__", ()) else flag, values


def command_lines():
    """Between them they give every command each of its flags, and each choice of each."""
    from train.cli import COMMANDS

    lines = [
        f"{dash}config nowhere {dash}mode {mode}"
        for dash in ("-", "--")
        for mode in ("train", "test", "adapt", "knn", "ngram")
    ]
    for name, (kind, *_) in COMMANDS.items():
        flags = list(flags_of(kind))
        together = [(flag, values) for flag, values in flags if flag not in ALONE]
        for i in range(max((len(values) for _, values in together), default=0)):
            lines.append(
                " ".join([name, *(f"{flag} {values[i % len(values)]}" for flag, values in together)])
            )
        start = " ".join([name, "--data nowhere" if ("", ["nowhere"]) not in flags else "nowhere"])
        lines += [f"{start} {flag} {values[0]}" for flag, values in flags if flag in ALONE]
        shown = set(re.findall(r"--\w[\w-]*", rnnlg(name, "--help"))) - {"--help", "--data"}
        tried = {word for line in lines if line.startswith(f"{name} ") for word in line.split()}
        assert shown <= tried, shown - tried
    lines = [" ".join(line.split()) for line in lines]
    assert not (bad := [(line, attempt(*line.split())) for line in lines if not parses(line)]), bad
    return lines


def public_names():
    """Each with its parameters, if it has any: what the public packages export, and the classes' methods."""
    names = dict.fromkeys([*PUBLIC, *ONLY_IN_THE_DOCS])
    for package in PUBLIC:
        for name in (f"{package}.{name}" for name in pkgutil.resolve_name(package).__all__):
            thing = pkgutil.resolve_name(name)
            plain_error = inspect.isclass(thing) and issubclass(thing, Exception)
            names[name] = parameters(name) if callable(thing) and not plain_error else None
            for home in getattr(thing, "__mro__", ()):
                ours = home.__module__.startswith(("rnnlg_cuda", "train"))
                for member in (m for m in vars(home) if ours and not m.startswith("_") and not m.isupper()):
                    method = inspect.isroutine(getattr(thing, member)) and callable(getattr(thing, member))
                    names[f"{name}.{member}"] = parameters(f"{name}.{member}") if method else None
    return names


def write(name, value):
    """An entry a line."""
    keyed = isinstance(value, dict)
    entries = ({key: entry} for key, entry in value.items()) if keyed else ([entry] for entry in value)
    lines = ",\n".join(json.dumps(entry, ensure_ascii=False)[1:-1] for entry in entries)
    (FIXTURES / f"{name}.json").write_text(f"{{\n{lines}\n}}\n" if keyed else f"[\n{lines}\n]\n", "utf-8")


def main(checkout):
    head = subprocess.run(
        ["git", "-C", checkout, "describe", "--always", "--dirty", "--abbrev=7", "--exclude=*"],
        capture_output=True,
        text=True,
    )
    if head.stdout.strip() != RELEASE:
        sys.exit(f"{checkout} is not a clean checkout of {RELEASE}")
    sys.path.insert(0, str(checkout))
    assert all(Path(pkgutil.resolve_name(name).__file__).is_relative_to(checkout) for name in PUBLIC)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write("names", public_names())
        write("schemas", schemas())
        write("objects", make_pickles())
        write("command_lines", command_lines())
        write("runs", make_runs())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
