"""`generate`: exactly one line of output for each input."""

import json
import select
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rnnlg_cuda import InputError
from train.cli.options import Generate
from train.cli.using import check_encoding, one_line, saved_defaults, using
from train.console import notice

__all__ = ["run", "saved_defaults"]

MOST_AT_ONCE = 4096


def _waiting() -> bool:
    try:
        return bool(select.select([sys.stdin], [], [], 0)[0])
    except (OSError, ValueError):  # not a real file
        return True


def _stdin_batches() -> Iterator[list[str]]:
    """Whatever has arrived: a file goes in large batches, and a conversation gets each answer at once."""
    batch: list[str] = []
    for line in sys.stdin:
        # As in a file, a lone carriage return ends a line only where no line feed does.
        batch += [line.rstrip("\r\n")] if line.endswith("\n") else line.removesuffix("\r").split("\r")
        if len(batch) >= MOST_AT_ONCE or not _waiting():
            yield batch
            batch = []
    yield batch


def run(name: str, options: Generate) -> int:
    """An input that cannot be used or said gets an empty line and a message, and makes the exit status 1."""
    number, status, unknown = 0, 0, dict[str, None]()
    unit = "input" if options.inputs else "line"
    with using(name, options, *options.together_with) as (_, system):
        notice(*system.notices())
        for lines in [list(options.inputs)] if options.inputs else _stdin_batches():
            inputs: list[Any] = []
            for line in lines:
                number += 1
                inputs.append(None)
                try:
                    check_encoding(line)
                    inputs[-1] = system.read(line)
                    unknown |= dict.fromkeys(system.unknown(inputs[-1]))
                except InputError as error:
                    notice(f"error: {unit} {number}: {one_line(str(error))}")
                    status = 1
            found = system.candidates(inputs, options.n_best)
            for place, (read, outputs) in enumerate(zip(inputs, found, strict=True), number - len(lines) + 1):
                if options.json:
                    print(
                        json.dumps([asdict(one) for one in outputs if read is not None], ensure_ascii=False)
                    )
                    continue
                try:
                    outputs = outputs if options.best_attempt else system.supported(read, outputs)
                except InputError as error:
                    notice(f"error: {unit} {place}: {one_line(str(error))}")
                    outputs, status = [], 1
                print("\t".join(one_line(one.text) for one in outputs))
                if outputs and (faults := system.faults(outputs[0])):
                    notice(f"warning: {unit} {place}: {one_line('; '.join(faults))}")
            sys.stdout.flush()
    if unknown and not status:
        notice(
            f"unknown to the model ({len(unknown):,}): {' '.join(list(unknown)[:10])}"
            + " ..." * (len(unknown) > 10)
        )
    return status
