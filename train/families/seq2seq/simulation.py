"""How long two copies of a model keep a conversation going (Li et al. 2016)."""

import re
from collections.abc import Sequence
from typing import Any

from rnnlg_cuda.core.system import System
from rnnlg_cuda.text.turns import Turns
from train.scoring.texts import GENERIC_WORDS, diversity

OPENINGS, MOST_TURNS = 200, 8
OVERLAP = 0.8  # a turn repeats another if it has more than this share of its words from it


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+(?:'\w+)*", text.lower().replace("’", "'")))


def is_dull(text: str) -> bool:
    return _words(text) <= GENERIC_WORDS


def openings(dialogues: Sequence[Turns]) -> list[str]:
    """The first turn of each dialogue that is not dull, or else its very first. Each is given once."""
    return list(dict.fromkeys(next((t for t in turns if not is_dull(t)), turns[0]) for turns in dialogues))


def lasted(conversation: Turns) -> int:
    """The replies before the first that is dull, or that repeats any earlier turn."""
    words = list(map(_words, conversation))
    for i, own in enumerate(words[1:], 1):
        if own <= GENERIC_WORDS or any(len(own & earlier) > OVERLAP * len(own) for earlier in words[:i]):
            return i - 1
    return len(conversation) - 1


def simulate(system: System[Any, Any], dialogues: Sequence[Turns]) -> list[Turns]:
    conversations: list[Turns] = [(opening,) for opening in openings(dialogues)[:OPENINGS]]
    for _ in range(MOST_TURNS):
        replies = system.lines(conversations, 1)
        conversations = [(*turns, best) for turns, (best, *_) in zip(conversations, replies, strict=True)]
    return conversations


def simulated_figures(conversations: Sequence[Turns]) -> dict[str, float]:
    return {
        "simulated_turns": sum(map(lasted, conversations)) / len(conversations),
        "simulated_distinct_2": diversity([t for turns in conversations for t in turns[1:]])["distinct_2"],
    }
