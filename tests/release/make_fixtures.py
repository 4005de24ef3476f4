"""Remakes `fixtures/` with a release's own code, from the synthetic demo corpora.

    git worktree add ../release 5d525f9
    python tests/release/make_fixtures.py ../release

Each release gives its runs. The names, flags, schemas and pickles are those of the first, bff6778.

Never remake them to let a test pass: a failure means that today's code has broken the release's users.
This script alone may use the release's private names, since it runs no other code.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
import typing
from contextlib import chdir
from pathlib import Path

import torch
from make_runs import RELEASES, make_runs
from usage import (
    FIXTURES,
    ONLY_IN_THE_DOCS,
    PUBLIC,
    attempt,
    modules,
    parameters,
    parses,
    results,
    rnnlg,
    schemas,
)

# Each of these is refused beside some other flag, so it gets a line of its own.
ALONE = {"--resume", "--no-fused", "--reference", "--embeddings-from", "--decoder-from"}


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
    if (release := head.stdout.strip()) not in RELEASES:
        sys.exit(f"{checkout} is not a clean checkout of {' or '.join(RELEASES)}")
    sys.path.insert(0, str(checkout))
    assert all(Path(pkgutil.resolve_name(name).__file__).is_relative_to(checkout) for name in PUBLIC)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if release == "bff6778":
            write("names", public_names())
            write("schemas", schemas())
            write("objects", make_pickles())
            write("command_lines", command_lines())
        write(f"runs-{release}", make_runs(release))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
