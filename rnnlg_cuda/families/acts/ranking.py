"""Checks the candidates for one meaning, as far down as they are wanted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from rnnlg_cuda.core.family import CUT_OFF
from rnnlg_cuda.families.acts.checker.loops import loops
from rnnlg_cuda.families.acts.checker.reading import COPIED, OPPOSITE
from rnnlg_cuda.families.acts.checker.verdict import Finding, findings
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.support.evidence import Evidence, neighbours_of, opening_of
from rnnlg_cuda.families.acts.text import comparison
from rnnlg_cuda.families.acts.text.codec import TYPE_SLOT, Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.families.acts.text.ontology import is_slot_token
from rnnlg_cuda.text import Ids

LOOPS, MISPLACED = "loops", "an attribute stands beside the wrong name"
COMPOSED = "composed from parts of the act"
EDITED = "edited from the corpus's sentence for another act"
NO_SUPPORT = "the corpus has no such sentence, and too few to vouch for a new one"
SENSE_CHANGED = "in parts the act may have another sense"
UNLIKE_TYPE = "it is unlike the corpus's sentences of this act type"
RAMBLING_FAULTS = 3  # what a loop, or running into the length limit, counts as
_WEIGHTS = {LOOPS: RAMBLING_FAULTS, CUT_OFF: RAMBLING_FAULTS, COMPOSED: 0, EDITED: 0}


class Draft(NamedTuple):
    tokens: Ids
    score: float
    problems: tuple[Finding | str, ...]

    @property
    def faults(self) -> int:
        return faults(self.problems)


def faults(problems: Sequence[Finding | str]) -> int:
    """Neither what could not be checked nor being composed or edited is a fault."""
    return sum(p.kind != "unchecked" if isinstance(p, Finding) else _WEIGHTS.get(p, 1) for p in problems)


def problems_of(
    codec: Codec, meaning: Meaning, tokens: Ids, max_length: int = 0
) -> tuple[Finding | str, ...]:
    words, compared = [codec.words[token] for token in tokens], meaning.comparison
    problems: list[Finding | str] = []
    said = sorted(filter(codec.restricted_set.__contains__, tokens))
    if said != (owed := [token for token, count in meaning.owed for _ in range(count)]):
        for token in (Counter(owed) - Counter(said)).elements():
            problems.append(Finding("missing", (codec.slot_of(token), COPIED)))
        for token in (Counter(said) - Counter(owed)).elements():
            problems.append(Finding("repeated" if token in owed else "added", (codec.slot_of(token), COPIED)))
    if codec.checker:
        found = findings(codec.checker, meaning.claims, words, compared)
        problems += [one for one in found if (one.kind, one.fact[0]) != ("unchecked", TYPE_SLOT)]
    else:
        problems += [Finding("unchecked", claim.fact) for claim in meaning.claims if claim.fact[1] != COPIED]
    if codec.evidence and meaning.type >= 0:
        types = [name for (slot, name), _ in meaning.claims if slot == TYPE_SLOT]
        if codec.evidence.fluent.issuperset(types := types or [codec.ontology.types[meaning.type]]):
            problems = _vouched(codec.evidence, meaning, types, words, problems)
    if compared and comparison.misplaced(words, compared, keywords=False):
        problems.append(MISPLACED)
    if loops(words, len(compared.heads) if compared else 1):
        problems.append(LOOPS)
    if len(tokens) + 1 == max_length:
        problems.append(CUT_OFF)
    return tuple(problems)


def _vouched(
    evidence: Evidence, meaning: Meaning, types: list[str], words: list[str], problems: list[Finding | str]
) -> list[Finding | str]:
    """What the checker has no reason to doubt must also be shown by the corpus."""
    unchecked = [one for one in problems if isinstance(one, Finding) and one.kind == "unchecked"]
    problems = [one for one in problems if one not in unchecked]
    problems += [Finding("unsupported", fact) for _, fact in unchecked if not evidence.shows(fact, words)]
    facts = [claim.fact for claim in meaning.claims]
    for slot, value in facts:
        if (
            value in OPPOSITE
            and (denial := (slot, OPPOSITE[value])) not in facts
            and evidence.shows(denial, words)
        ):
            problems.append(Finding("wrong", (slot, value)))
    strange = (word for pair in neighbours_of(words) if pair not in evidence.neighbours for word in pair)
    slots = dict.fromkeys(word.split("_")[1].lower() for word in strange if is_slot_token(word))
    problems += [Finding("unsupported", (slot, COPIED)) for slot in slots]
    opens = any((name, opening_of(words)) in evidence.openings for name in types)
    signed = ((TYPE_SLOT, name) for name in types if (TYPE_SLOT, name) in evidence.signs)
    if not opens or not all(evidence.shows(fact, words) for fact in signed):
        problems.append(UNLIKE_TYPE)
    return problems


class Ranking:
    """Iterates over drafts, best first. With `passing_first`, fewer faults outweigh any score."""

    def __init__(
        self,
        codec: Codec,
        meaning: Meaning,
        scored: Sequence[tuple[Ids, float]],
        options: ActDecoding,
        passing_first: bool,
    ) -> None:
        self._checked = (
            Draft(tokens, score, problems_of(codec, meaning, tokens, options.max_length))
            for tokens, score in scored
        )
        self._passing_first, self._most, self._known = passing_first, options.candidates, list[Draft]()

    def __iter__(self) -> Iterator[Draft]:
        return islice(self._all(), self._most)

    def _all(self) -> Iterator[Draft]:
        faulty = []
        for draft in chain(list(self._known), self._more()):
            if self._passing_first and draft.faults:
                faulty.append(draft)
            else:
                yield draft
        yield from sorted(faulty, key=lambda draft: draft.faults)

    def _more(self) -> Iterator[Draft]:
        for draft in self._checked:
            self._known.append(draft)
            yield draft
