"""`generate`: exactly one line of output for each act."""

import select
import sys
from collections.abc import Iterator
from dataclasses import replace

from rnnlg_cuda import InputError
from rnnlg_cuda.text import Act, parse_act
from train.options import Generate
from train.systems import Neural, System, opened, saved_decoding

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
        batch.append(line)
        if len(batch) == MOST_AT_ONCE or not _waiting():
            yield batch
            batch = []
    yield batch


def _checked(system: System, text: str) -> Act | None:
    if not text.strip():
        return None
    try:
        text.encode()
    except UnicodeError:
        raise InputError("not UTF-8 text") from None
    act = parse_act(text.strip())
    if isinstance(system, Neural):
        system.bundle.codec.meaning(act, strict=True)
    else:
        system.generate([act], 1, strict=True)
    return act


def _write(system: System, acts: list[Act | None], n_best: int) -> None:
    outputs = iter(system.generate([act for act in acts if act], n_best, readable=True, strict=True))
    for act in acts:
        sentences = next(outputs) if act else []
        print("\t".join(" ".join(sentence.replace("\t", " ").splitlines()) for sentence in sentences))
    sys.stdout.flush()


def run(name: str, options: Generate) -> None:
    with opened([options.run, *options.together_with], options.decoding, options.runtime) as system:
        number = 0
        for lines in [list(options.acts)] if options.acts else _stdin_batches():
            acts: list[Act | None] = []
            for line in lines:
                number += 1
                try:
                    acts.append(_checked(system, line))
                except InputError as error:
                    _write(system, acts, options.n_best)  # what came before is not lost
                    raise InputError(f"{'act' if options.acts else 'line'} {number}: {error}") from None
            _write(system, acts, options.n_best)
