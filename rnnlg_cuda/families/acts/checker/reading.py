"""The checker: phrases that state facts, and the words that negate them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from rnnlg_cuda.families.acts.checker.scanner import Phrase, Scanner
from rnnlg_cuda.families.acts.text.notation import ASKED

Fact = tuple[str, str]  # a slot and its value

ANY = "*"  # the value of a phrase that names a slot, but does not tell its value
COPIED = "_"  # any value of a delexicalised slot; a phrase with it is such a value, written out unasked
OPPOSITE = {"yes": "no", "no": "yes"}
SAME_MENTION = 3  # two different phrases for one fact, with at most so many words between them, say it once


class Cue(NamedTuple):
    """What a phrase states when it is not negated. With no slot, it states nothing."""

    slot: str
    value: str
    reach: int = 0
    """How many words after the phrase a negator may stand, as in "dogs are not allowed"."""


class Mention(NamedTuple):
    fact: Fact
    start: int
    end: int


@lru_cache(maxsize=1 << 16)
def fold(token: str) -> str:
    """A token as the checker reads it: without case or spacing marks. Slot tokens keep their capitals."""
    return token if token.startswith("SLOT_") else token.removeprefix("##").removesuffix("@@").lower()


@dataclass(frozen=True)
class Checker:
    """A yes/no fact is negated if, going outwards from its phrase, a negator comes before any stop."""

    cues: dict[Phrase, Cue] = field(default_factory=dict)
    negators: frozenset[str] = frozenset()
    stops_before: frozenset[str] = frozenset()
    stops_after: frozenset[str] = frozenset()
    answers: frozenset[str] = frozenset()
    """The slots whose only worded values are special. A phrase names the slot; negation tells yes from no."""
    required: frozenset[Fact] = frozenset()
    """The facts whose wordings are known well enough that a sentence with none of them lacks the fact."""
    repeatable: frozenset[Fact] = frozenset()
    """The facts that people often say twice."""

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.cues, self.negators | self.stops_before)

    def read(self, words: Sequence[str]) -> list[Mention]:
        """The facts that these folded words state, in order."""
        mentions: list[Mention] = []
        latest: Phrase = ()
        for end, phrase in self.scanner(words):
            slot, value = self.cues[phrase].slot, self.value_of(phrase, words, end)
            start = end - len(phrase)
            near = mentions and phrase != latest and start - mentions[-1].end <= SAME_MENTION
            if near and mentions[-1].fact == (slot, value):
                start = mentions.pop().start
            latest = phrase
            if slot:
                mentions.append(Mention((slot, value), start, end))
        return mentions

    def value_of(self, phrase: Phrase, words: Sequence[str], end: int) -> str:
        _, value, reach = self.cues[phrase]
        return OPPOSITE[value] if value in OPPOSITE and self._negated(words, end, reach) else value

    def states(self, said: Fact, wanted: Fact) -> bool:
        """Naming a slot is all that can be checked of values such as `dontcare`."""
        if said[0] != wanted[0] or COPIED in (said[1], wanted[1]):
            return False
        return said == wanted or (said[0] in self.answers and (said[1] == ANY or wanted[1] not in OPPOSITE))

    def demanded(self, facts: Sequence[Fact]) -> list[Fact]:
        """Those that a sentence must state. A question or a `dontcare` has many wordings, and a model does
        not forget it when there is nothing else to say."""
        alone = len(facts) == 1 and facts[0][1] in (ASKED, "dontcare", "none")
        return [] if alone else [fact for fact in facts if fact in self.required]

    def allows(self, said: Fact, wanted: Fact) -> bool:
        """Whether an act with the wanted fact may say this, however often. A question may offer values."""
        if said[0] != wanted[0]:
            return False
        if said[1] == COPIED:
            return wanted[1] == ASKED
        if said[1] == ANY or wanted[1] == ASKED:
            return True
        return self.states(said, wanted) and (said != wanted or said in self.repeatable)

    def _negated(self, words: Sequence[str], end: int, reach: int) -> bool:
        sides = (words[end - 1 :: -1], self.stops_before), (words[end : end + reach], self.stops_after)
        for side, stops in sides:
            for word in side:
                if word in self.negators:
                    return True
                if word in stops:
                    break
        return False

    def updated(self, newer: "Checker") -> "Checker":
        """With what was learnt from another corpus, which prevails."""
        sets = {name: getattr(self, name) | getattr(newer, name) for name in (*_WORDS, *_FACTS)}
        return Checker(self.cues | newer.cues, **sets)

    def to_json(self) -> dict[str, Any]:
        sets = {name: sorted(getattr(self, name)) for name in _WORDS}
        sets |= {name: sorted(map(list, getattr(self, name))) for name in _FACTS}
        return {"cues": {" ".join(phrase): list(cue) for phrase, cue in self.cues.items()}} | sets

    @classmethod
    def from_json(cls, data: Any) -> "Checker":
        cues = data["cues"].items()
        sets: dict[str, Any] = {name: frozenset(map(str, data[name])) for name in _WORDS}
        sets |= {name: frozenset((str(slot), str(value)) for slot, value in data[name]) for name in _FACTS}
        return cls({tuple(text.split(" ")): Cue(str(s), str(v), int(n)) for text, (s, v, n) in cues}, **sets)


_WORDS, _FACTS = ("negators", "stops_before", "stops_after", "answers"), ("required", "repeatable")
