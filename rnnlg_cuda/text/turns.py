"""A dialogue on one line, with markers between its turns."""

import re

Turns = tuple[str, ...]  # of a dialogue, or just one sentence

TURN_END, SPEAKER_END = "__eou__", "__eot__"


def _spelt(name: str) -> re.Pattern[str]:
    return re.compile(rf"__{name}__|</?{name}>", re.IGNORECASE)


# The ends of an utterance, a turn and a dialogue.
MARKER, _SPEAKER_END = _spelt("eo[utd]"), _spelt("eot")


def has_turn_ends(text: str) -> bool:
    return bool(MARKER.search(text))


def marks_speakers(text: str) -> bool:
    return bool(_SPEAKER_END.search(text))


def without_markers(text: str) -> str:
    return " ".join(filter(None, map(str.strip, MARKER.split(text))))


def split_turns(text: str | Turns) -> Turns:
    """A conversation may also come with its turns already apart.

    Where `__eot__` marks the changes of speaker, `__eou__` only parts one speaker's messages.
    """
    if isinstance(text, tuple):
        return text
    turns = _SPEAKER_END.split(text) if marks_speakers(text) else MARKER.split(text)
    return tuple(filter(None, map(without_markers, turns)))
