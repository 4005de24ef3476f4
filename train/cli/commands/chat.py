"""`chat`: a conversation, one line for each turn."""

import sys

from rnnlg_cuda import InputError
from train.cli.options import Chat
from train.cli.using import check_encoding, one_line, saved_defaults, using
from train.console import notice

__all__ = ["run", "saved_defaults"]

REMEMBERED = 200  # turns, at least; even, so that the first is the user's


def run(name: str, options: Chat) -> None:
    with using(name, options) as (_, system):
        if not system.family.converses(system.codec):
            raise InputError(f"{options.run} was not trained on dialogues; use generate")
        turns: list[str] = []
        if prompt := "> " * sys.stdin.isatty():
            notice("/reset starts again, and /quit leaves")
        while True:
            print(prompt, end="", file=sys.stderr, flush=True)
            try:
                line = sys.stdin.readline()
            except KeyboardInterrupt:
                return
            said, reply = line.strip(), ""
            if not line or said.lower() == "/quit":
                return
            if said.lower() == "/reset":
                turns = []
            elif said:
                try:
                    check_encoding(said)
                    read = system.read((*turns, said))
                except InputError as error:
                    notice(f"that turn was passed over: {error}")
                else:
                    best = system.candidates([read], 1)[0][0]
                    notice(*(f"warning: {fault}" for fault in system.faults(best)))
                    reply = best.text
                    turns += [said, reply]
                    if len(turns) > 2 * REMEMBERED:  # seldom, since ndm must then track them all afresh
                        del turns[:-REMEMBERED]
            print(one_line(reply), flush=True)
