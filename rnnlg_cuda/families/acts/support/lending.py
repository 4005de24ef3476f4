"""The wordings that state their facts and nothing of their act type, and so may be a part of another's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rnnlg_cuda.families.acts.checker.reading import OPPOSITE, fold
from rnnlg_cuda.families.acts.support.grammar import QUESTION_MARKS, STEM, is_word
from rnnlg_cuda.families.acts.support.wordings import Wording, by_type

# A type only describes if at least so many of its wordings answer yes or no, and at most so many hold a word
# that is its own, such as "moved".
ANSWERING_SHARE, TYPICAL_SHARE = 0.4, 0.25


class Loan(NamedTuple):
    wording: Wording
    to_any: bool

    def serves(self, name: str, own_slots: Collection[str]) -> bool:
        """Types whose names start alike, as `inform_status` and `inform_details` do, always share."""
        related = _name_words(self.wording.type)[0] == _name_words(name)[0]
        needed = any(slot not in own_slots for slot in self.wording.slots)
        return self.wording.type != name and (related or (self.to_any and needed))


def loans(wordings: Sequence[Wording], denying: Collection[str]) -> Iterator[Loan]:
    holders: dict[str, list[Wording]] = defaultdict(list)
    for wording in wordings:
        for stem in _stems(wording):
            holders[stem].append(wording)
    for name, group in by_type(wordings).items():
        own = {stem: seen for stem, seen in holders.items() if all(one.type == name for one in seen)}
        # For each stem that only this type has, the facts that it could be a sign of.
        signs = {stem: set.intersection(*map(_worded, seen)) for stem, seen in own.items()}
        typical = {stem for stem, seen in own.items() if len(seen) > 1 and not signs[stem]}
        answering = sum(any(mark.value_class in OPPOSITE for mark in one.marks) for one in group)
        marked = sum(not typical.isdisjoint(_stems(one)) for one in group)
        describes = answering >= ANSWERING_SHARE * len(group) and marked <= TYPICAL_SHARE * len(group)
        for wording in group:
            if name in denying or not QUESTION_MARKS.isdisjoint(map(fold, wording.tokens)):
                continue
            optional = {slot for slot in _worded(wording) if sum(slot not in one.slots for one in group) > 1}
            # `inform_price` has no more to say than its slot `price`.
            if len(words := _name_words(name)) == 2 and words[1] in wording.slots:
                yield Loan(wording, False)
            elif optional and all(signs[stem] & optional for stem in _stems(wording) if stem in signs):
                yield Loan(wording, describes and "," not in wording.tokens)


def _name_words(name: str) -> list[str]:
    return re.split(r"[_.-]", name.lstrip("?"))


def _worded(wording: Wording) -> set[str]:
    return {mark.slot for mark in wording.marks if not mark.copied}


def _stems(wording: Wording) -> set[str]:
    return {word[:STEM] for word in map(fold, wording.tokens) if is_word(word)}
