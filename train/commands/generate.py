"""`generate`: exactly one line of output for each input."""

import select
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rnnlg_cuda import InputError
from rnnlg_cuda.generator import is_blank
from train.console import notice
from train.options import Generate
from train.systems import System, opened, saved_decoding

MOST_AT_ONCE = 4096


def saved_defaults(name: str, options: Generate) -> Generate:
    return replace(options, decoding=saved_decoding(options.run))


def _waiting() -> bool:
    try:
        return bool(select.select([sys.stdin], [], [], 0)[0])
    except (OSError, ValueError):  # not a real file
        return True


def _stdin_batches() -> Iterator[list[str]]:
    """Whatever has arrived: a file goes in large batches, and a conversation gets each answer at once."""
    batch: list[str] = []
    for line in sys.stdin:
        batch.append(line.removesuffix("\n"))
        if len(batch) == MOST_AT_ONCE or not _waiting():
            yield batch
            batch = []
    yield batch


def check_encoding(text: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise InputError("not UTF-8 text") from None


def one_line(text: str) -> str:
    return " ".join(text.replace("\t", " ").splitlines())


def _write(system: System, inputs: list[Any], n_best: int) -> None:
    outputs = iter(system.write([one for one in inputs if one is not None], n_best))
    for one in inputs:
        print("" if one is None else "\t".join(map(one_line, next(outputs))))
    sys.stdout.flush()


def run(name: str, options: Generate) -> int:
    """An input that cannot be used gets an empty line and a message, and makes the exit status 1."""
    number, status, unknown = 0, 0, dict[str, None]()
    with opened([options.run, *options.together_with], options.decoding, options.runtime) as system:
        for lines in [list(options.inputs)] if options.inputs else _stdin_batches():
            inputs: list[Any] = []
            for line in lines:
                number += 1
                inputs.append(None)
                try:
                    check_encoding(line)
                    if not is_blank(system.family, line):
                        inputs[-1] = system.read(line)
                        unknown |= dict.fromkeys(system.unknown(inputs[-1]))
                except InputError as error:
                    notice(f"error: {'input' if options.inputs else 'line'} {number}: {one_line(str(error))}")
                    status = 1
            _write(system, inputs, options.n_best)
    if unknown and not status:
        notice(
            f"unknown to the model ({len(unknown):,}): {' '.join(list(unknown)[:10])}"
            + " ..." * (len(unknown) > 10)
        )
    return status
