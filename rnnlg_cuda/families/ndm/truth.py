"""Keeps a reply to what the database says, whichever database the networks were trained on.

Value tokens are filled from the row in hand, so they are always true. These rules cover the ordinary words.
"""

import re
from collections.abc import Sequence

from rnnlg_cuda.core.family import marked
from rnnlg_cuda.families.ndm.codec import COUNT, NAME, NUMBERS, Domain
from rnnlg_cuda.families.ndm.database import Row, has, members
from rnnlg_cuda.families.ndm.situation import Situation
from rnnlg_cuda.text import Ids
from rnnlg_cuda.text.lexicon import tokenise

_DENIALS = "no not none nothing cannot unable unfortunately sorry afraid"
_OF_SEVERAL, _OF_ONE = "several many multiple few both", "only"
LONGEST_VALUE = 3  # words; a longer cell is a description


class Contradictions:
    def __init__(self, domain: Domain) -> None:
        self._domain, tokens = domain, domain.vocabulary.tokens
        self._denials = self._ids(_DENIALS) | {i for i, token in enumerate(tokens) if token.endswith("n't")}
        self._counts = self._ids(" ".join(NUMBERS[2:]))
        # For each value that ordinary words could spell, the rarest of those words.
        cells = {value for row in domain.rows for value in self._values(row)}
        self._spelt: dict[str, set[int]] = {}
        for cell in cells:
            for text in (cell, *domain.synonyms.get(cell, ())):
                ids = [domain.vocabulary.lookup(t) for t in tokenise(text, "words") if re.search(r"\w", t)]
                if 0 < len(ids) <= LONGEST_VALUE and all(ids):
                    self._spelt.setdefault(cell, set()).add(max(ids))

    def _values(self, row: Row) -> set[str]:
        listed = (member for slot in self._domain.informable for member in members(row.get(slot, "")))
        return {*listed, *(cell.lower() for cell in row.values())}

    def _ids(self, words: str) -> set[int]:
        return {self._domain.vocabulary.lookup(f" {word}") for word in words.split()}

    def of(self, situation: Situation) -> set[int]:
        """The words that a reply may not use."""
        if situation.row is None:
            return self._counts | self._ids(_OF_SEVERAL)
        own = self._values(self._domain.rows[situation.row])
        others = {word for cell, words in self._spelt.items() if cell not in own for word in words}
        return (
            others
            | self._denials
            | self._counts
            | self._ids(_OF_ONE if situation.matches[1:] else _OF_SEVERAL)
        )


def miscounts(situation: Situation, ids: Ids) -> bool:
    """Whether a reply gives the number of matches beside a value that only some of them have."""
    domain, slots = situation.domain, set(map(situation.domain.value_tokens.get, ids))
    return COUNT in slots and any(
        not has(domain.rows[row].get(slot, ""), situation.values().get(slot, ""))
        for slot in domain.informable
        if slot in slots
        for row in situation.matches
    )


def _stock(situation: Situation, opening: str) -> str:
    row = situation.values()
    details = (f"Its {slot} is {row[slot]}." for slot in situation.owed() if slot != NAME)
    return " ".join([opening.format(row[NAME]), *details])


def replies(
    situation: Situation, found: Sequence[Ids], checked: bool = True, max_length: int = 0
) -> list[str]:
    """The generator's replies that are true, or a fixed sentence where it has none to give."""
    admission = "".join(f'I do not know "{word}". ' for word in situation.unknown)
    if situation.lost:
        return [admission + "Could you put it another way?"]
    if situation.stock_reply:
        stock = "Another match is {}." if situation.matches[1:] else "{} is the only match."
        return [admission + _stock(situation, stock)]
    texts = [
        marked(admission + situation.domain.realise(ids, situation.values()), ids, max_length)
        for ids in found
        if not (checked and miscounts(situation, ids))
    ]
    return texts or [admission + _stock(situation, "One match is {}.")]
