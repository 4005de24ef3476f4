"""`rnnlg COMMAND ...`, which is also `python -m train COMMAND ...`. Help needs no torch."""

import io
import os
import re
import sys
from contextlib import redirect_stderr
from dataclasses import fields, is_dataclass, replace
from importlib import import_module
from typing import Any

from rnnlg_cuda import BackendError, InputError, __version__
from train import options, training_options
from train.processes import is_leader

# name: (options, module of train.commands, summary if not the options' own)
COMMANDS: dict[str, tuple[type, str, str | None]] = {
    "sclstm": (training_options.Acts, "neural", "Train the SC-LSTM, which learns its reading gates."),
    "hlstm": (training_options.Acts, "neural", "Train the LSTM with heuristic gates."),
    "encdec": (
        training_options.Acts,
        "neural",
        "Train the encoder-decoder that attends over an act's slots.",
    ),
    "lm": (training_options.Lm, "lm", None),
    "seq2seq": (training_options.Seq2seq, "neural", None),
    "poetry": (training_options.Poetry, "neural", None),
    "hred": (training_options.Hred, "neural", None),
    "vhred": (training_options.Vhred, "neural", None),
    "ndm": (training_options.Ndm, "neural", None),
    "knn": (options.Knn, "baseline", None),
    "ngram": (options.Ngram, "baseline", None),
    "template": (options.Template, "baseline", None),
    "hdc": (options.Hdc, "baseline", None),
    "generate": (options.Generate, "generate", None),
    "chat": (options.Chat, "chat", None),
    "evaluate": (options.Evaluate, "evaluate", None),
    "score": (options.Score, "score", None),
    "report": (options.Report, "report", None),
    "counterfeit": (options.Counterfeit, "counterfeit", None),
    "import": (options.Import, "import_model", None),
    "plot": (options.Plot, "plot", None),
    "doctor": (options.Doctor, "doctor", None),
}


def _usage() -> str:
    rows = (f"  {name:13}{summary or kind.__doc__}" for name, (kind, _, summary) in COMMANDS.items())
    return "\n".join(
        [
            "usage: rnnlg COMMAND [OPTIONS]    (rnnlg COMMAND --help lists a command's options)",
            "       rnnlg -config FILE.cfg -mode train|test|adapt|knn|ngram    (as the RNNLG toolkit)",
            "",
            *rows,
        ]
    )


def parse(name: str, arguments: list[str], defaults: Any = None) -> Any:
    import tyro
    from rich.text import Text
    from tyro import conf

    kind, _, summary = COMMANDS[name]
    markers = conf.OmitArgPrefixes, conf.FlagCreatePairsOff, conf.DisallowNone
    settings: dict[str, Any] = {} if defaults is None else {"default": defaults}
    boxed = io.StringIO()
    try:
        with redirect_stderr(boxed):
            return tyro.cli(
                kind, prog=f"rnnlg {name}", description=summary, args=arguments, config=markers, **settings
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        # tyro draws a titled box; the cause is its first section.
        _, *lines = Text.from_ansi(boxed.getvalue()).plain.strip().splitlines()
        sections = re.split(r"[─-]{8,}", " ".join(line.strip("│ ") for line in lines))
        cause = next(filter(None, (section.strip("╰╯ ") for section in sections)), "bad options")
        raise InputError(f"{cause} (see rnnlg {name} --help)") from None


def _with_switches(chosen: Any, source: Any) -> Any:
    """Turns on the switches that `source` has on, or with no source turns all off.

    tyro would rename a switch whose default is on to --no-..., so it only ever sees them off.
    """
    changes: dict[str, Any] = {}
    for field in fields(chosen):
        value, other = getattr(chosen, field.name), getattr(source, field.name, None)
        if is_dataclass(value):
            changes[field.name] = _with_switches(value, other)
        elif isinstance(value, bool):
            changes[field.name] = source is not None and (value or other)
    return replace(chosen, **changes)


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in ("--help", "-h", "--version"):
        print(__version__ if name == "--version" else _usage())
        return 0
    if name.lstrip("-").partition("=")[0] in ("config", "mode"):
        return import_module("train.toolkit.modes").run(arguments) or 0
    if name not in COMMANDS:
        raise InputError(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")
    chosen = parse(name, rest)
    if not is_leader() and not isinstance(chosen, training_options.Train):
        return 0
    command = import_module(f"train.commands.{COMMANDS[name][1]}")
    # Flags that were not given take the values that a saved run has, so they are read again over those.
    if hasattr(command, "saved_defaults") and (defaults := command.saved_defaults(name, chosen)):
        chosen = _with_switches(parse(name, rest, _with_switches(defaults, None)), defaults)
    return command.run(name, chosen) or 0


def main(arguments: list[str] | None = None) -> int:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, BackendError, OSError, FloatingPointError) as error:
        cause = (
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        print(f"error: {' '.join(cause.splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; training can be continued with --resume", file=sys.stderr)
        return 130
