"""`chat`: a conversation, one line for each turn."""

import sys
from dataclasses import replace

from rnnlg_cuda import InputError
from rnnlg_cuda.text.lexicon import check_input, tokenise
from train.commands.generate import check_encoding, one_line
from train.console import notice
from train.corpora.tasks import check_columns, read_database
from train.options import Chat
from train.systems import Neural, opened, saved_decoding

REMEMBERED = 200  # turns; even, so that the first is the user's


def saved_defaults(name: str, options: Chat) -> Chat:
    return replace(options, decoding=saved_decoding(options.run))


def _with_database(system: Neural, options: Chat) -> None:
    if options.database is None:
        return
    if system.family != "ndm":
        raise InputError("--database is for ndm")
    rows = read_database(options.database, notices := list[str]())
    notice(*notices)
    check_columns(rows, system.bundle.codec.informable, options.database)
    system.bundle.codec = replace(system.bundle.codec, rows=rows)


def run(name: str, options: Chat) -> None:
    with opened([options.run], options.decoding, options.runtime) as system:
        talks = isinstance(system, Neural) and (
            system.family == "ndm" or (system.family == "seq2seq" and not system.bundle.codec.foreign)
        )
        if not talks or not isinstance(system, Neural):
            raise InputError(f"{options.run} was not trained on dialogues; use generate")
        _with_database(system, options)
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
            try:
                check_encoding(said)
                check_input(len(tokenise(said, "words")))
            except InputError as error:
                notice(f"that turn was passed over: {error}")
                said = ""
            if said.lower() == "/reset":
                turns = []
            elif said:
                reply = system.write([(*turns, said)], 1)[0][0]
                turns = [*turns, said, reply][-REMEMBERED:]
            print(one_line(reply), flush=True)
