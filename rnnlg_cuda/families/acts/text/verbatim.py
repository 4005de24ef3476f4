"""Finds an act's values in ordinary text, and decides which slots are said word for word."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, takewhile

from rnnlg_cuda.families.acts.text.entries import members, special_class, unlisted
from rnnlg_cuda.families.acts.text.notation import Example
from rnnlg_cuda.text.characters import is_hangul, is_letter

RELIABLE_SHARE = 0.9
OPEN_SHARE = 0.5
OPEN_VALUES = 20
LONGEST_PREFIX = 2


def tidy(text: str) -> str:
    """One spelling of accents, spaces and apostrophes, which vary with the program that saved a text."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"(?<=\w)’(?=\w)", "'", text) if "’" in text else text


def _folded(text: str) -> str:
    # İ alone lower-cases to two characters, which would shift every later position.
    return text.replace("İ", "i").replace("’", "'").lower()


def _mentions(text: str, value: str) -> list[tuple[int, int]]:
    """Where `value` stands in `text`, other than inside a longer word or number.

    Korean joins particles to a word. Other scripts without capitals join prepositions and case endings, which
    cannot be told from the rest of a longer word, so those mentions count only where there is no other.
    """
    whole, affixed, start = [], [], text.find(value)
    while start >= 0:
        end = start + len(value)
        before, after = text[max(0, start - LONGEST_PREFIX - 1) : start][::-1], text[end : end + 2]
        opens = not _continues(value[0], before[:2])
        closes = not _continues(value[-1], after) or is_hangul(after[0])
        if opens and closes:
            whole.append((start, end))
        elif opens:
            affixed += [(start, end)] * _caseless(after[0])
        elif closes and _caseless(before[0]) and not is_hangul(before[0]):
            affixed += [(start, end)] * (len(list(takewhile(is_letter, before))) <= LONGEST_PREFIX)
        start = text.find(value, start + 1)
    return whole or affixed


def _caseless(character: str) -> bool:
    return unicodedata.category(character) in ("Lo", "Mc")


def _continues(edge: str, beyond: str) -> bool:
    if beyond and is_letter(beyond[0]):
        return is_letter(edge)
    return edge.isdigit() and beyond[1:].isdigit() and beyond[0] in ".,:"


def find_values(text: str, values: Sequence[str]) -> list[tuple[int, int, int]]:
    """(start, end, index of the value) for every mention in a tidy text, in order and ignoring case.

    Longer values choose first, and equal values take turns.
    """
    text = _folded(text)
    sharing: dict[str, list[int]] = {}
    for index, value in enumerate(values):
        sharing.setdefault(_folded(tidy(value)), []).append(index)
    spans: list[tuple[int, int, int]] = []
    for value in sorted(sharing, key=len, reverse=True):
        turns = cycle(sharing[value])
        for start, end in _mentions(text, value):
            if all(end <= taken or stop <= start for taken, stop, _ in spans):
                spans.append((start, end, next(turns)))
    return sorted(spans)


@dataclass
class SlotUse:
    """How a corpus uses one slot's ordinary values."""

    values: Counter[str] = field(default_factory=Counter)
    missed: list[tuple[str, Example]] = field(default_factory=list)

    @property
    def share_found(self) -> float:
        return 1 - len(self.missed) / self.values.total()

    @property
    def open(self) -> bool:
        """Whether new values are to be expected: many have been seen only once or twice."""
        return 4 * sum(count <= 2 for count in self.values.values()) > len(self.values)

    @property
    def verbatim(self) -> bool:
        """A slot with many values is held to a lower share, since a model could not learn each of them.
        Numbers are many, though a corpus may show few, and write "a" for 1."""
        many = len(self.values) > min(OPEN_VALUES, self.values.total() / 3)
        many = many or all(value.isdecimal() for value in self.values)
        return self.share_found >= (OPEN_SHARE if many else RELIABLE_SHARE)


def survey(examples: Iterable[Example], lists: Container[str] = ()) -> dict[str, SlotUse]:
    """For each slot with ordinary values, those values and the examples whose text lacks them."""
    uses: dict[str, SlotUse] = defaultdict(SlotUse)
    for example in examples:
        text = _folded(tidy(example.text))
        for slot, value, _ in unlisted(example.act.items, lists):
            if not special_class(value):
                folded = _folded(tidy(value))
                uses[slot].values[folded] += 1
                if not _mentions(text, folded):
                    uses[slot].missed.append((value, example))
    return dict(uses)


def verbatim_slots(examples: Iterable[Example], lists: Container[str] = ()) -> set[str]:
    """The members of a list are features if they are few, since each then has wordings of its own."""
    uses = survey(examples, lists).items()
    return {slot for slot, use in uses if use.verbatim and (slot not in lists or use.open)}


def list_slots(examples: Iterable[Example]) -> frozenset[str]:
    """The slots that are not said word for word, and whose values are lists of members that recur."""
    lists = set()
    for slot, use in survey(examples).items():
        several = [parts for value in use.values if len(parts := members(value)) > 1]
        seen = Counter(member for value in use.values for member in members(value))
        recurring = [seen[member] > 1 for parts in several for member in parts]
        if several and use.share_found < RELIABLE_SHARE and 2 * sum(recurring) >= len(recurring):
            lists.add(slot)
    return frozenset(lists)
