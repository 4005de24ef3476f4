"""Takes out, replaces and adds the phrases that hold values, where the corpus shows the seams elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rnnlg_cuda.families.acts.checker.reading import OPPOSITE, fold
from rnnlg_cuda.families.acts.support.edits import LIKELY, POSSIBLE, Edit, Marks, is_free, marks_in
from rnnlg_cuda.families.acts.support.grammar import (
    EDGE,
    LONGEST_MARKER,
    STOPS,
    Grammar,
    Phrase,
    is_break,
    is_word,
)
from rnnlg_cuda.families.acts.support.wordings import Tokens, Wording, by_type, is_value, slot_of


class Sighting(NamedTuple):
    """A phrase in the wording where it was seen."""

    phrase: Phrase
    tokens: Tokens
    marks: Marks
    type: str
    left: str
    right: str
    previous: tuple[str, ...]
    following: tuple[str, ...]
    """The slots of the phrases that touch it."""
    previous_opening: str
    """The first word of the one before."""


class PhraseEdits:
    def __init__(self, grammar: Grammar, numeric: frozenset[str]) -> None:
        self.grammar, self._numeric, self._by_type = grammar, numeric, by_type(grammar.wordings)
        self._suitable: dict[str, dict[Marks, list[Sighting]]] = {}

    def _openings(
        self, wording: Wording, words: list[str], phrases: list[Phrase]
    ) -> Iterator[tuple[int, int, str]]:
        """Where a clause opens with a noun, at most one word before it, and at most one phrase after it."""
        for start in (at for at in range(len(words) - 2) if is_break(words[at - 1]) and is_word(words[at])):
            for noun in start, start + 1:
                if not self.grammar.is_noun(words[noun]):
                    continue
                attached = (p.end for p in phrases if p.start in (noun, noun + 1) and p.end > noun + 1)
                end = next(attached, noun + 1)
                if is_word(words[end]) and words[end] not in self.grammar.markers:
                    yield start, end, words[noun]

    @cached_property
    def _alternatives(self) -> dict[Tokens, dict[Tokens, Marks]]:
        """For each opening, the others that have its noun and were seen before the same word."""
        groups: dict[tuple[str, str], dict[Tokens, Marks]] = defaultdict(dict)
        for wording, words, phrases in self.grammar.sightings:
            for start, end, noun in self._openings(wording, words, phrases):
                worded = (mark for mark in wording.marks if not mark.copied)
                if not any(self.grammar.names(word, mark) for mark in worded for word in words[start:end]):
                    groups[noun, words[end]][wording.tokens[start:end]] = marks_in(wording, start, end)
        alternatives: dict[Tokens, dict[Tokens, Marks]] = defaultdict(dict)
        for group in groups.values():
            for opening in group:
                alternatives[tuple(map(fold, opening))] |= group
        return alternatives

    def subjects(self, wording: Wording, words: list[str], phrases: list[Phrase]) -> Iterator[Edit]:
        """ "Parcel X" for "Your parcel from Y"."""
        for start, end, _ in self._openings(wording, words, phrases):
            lost = marks_in(wording, start, end)
            for tokens, gained in self._alternatives.get(tuple(words[start:end]), {}).items():
                first = self.grammar.lowered(tokens[0])
                yield Edit(start, end, (first, *tokens[1:]), lost, gained, LIKELY)

    def _is_closed(self, words: list[str], phrase: Phrase) -> bool:
        """Whether the next word is no part of it. A number or an article may have a noun after the value,
        which was seen too seldom to be known as one."""
        grammar, right = self.grammar, words[phrase.end]
        others = (
            word for word in grammar.before[right] if is_value(word) and slot_of(word) not in phrase.slots
        )
        if self.grammar.ends_phrase(right):
            return True
        # A short word may start the value's unit, as in "$5 a night".
        if len(right) < LONGEST_MARKER and not (any(others) or grammar.joins(words[phrase.start - 1], right)):
            return False
        if not any(grammar.only_with(right, slot) for slot in phrase.slots):
            return True
        plain = len(phrase.words) == 2 and self._numeric.isdisjoint(phrase.slots)
        known = grammar.is_general(phrase) or grammar.is_noun(words[phrase.start - 1])
        return (plain or is_word(phrase.words[-1])) and known

    def _detachable(self, words: list[str], phrases: list[Phrase], phrase: Phrase) -> bool:
        """Whether no word outside the phrase depends on it."""
        grammar, left = self.grammar, words[phrase.start - 1]
        previous = next((p for p in phrases if p.end == phrase.start), None)
        for slot in phrase.slots:
            if previous:  # "from the old date" needs "to the new"
                others = grammar.with_slot[previous.slots[-1]]
                bound = all(slot in one.slots for one in others) and (
                    len(others) > 1 or not grammar.is_general(phrase)
                )
            else:
                bound = is_word(left) and grammar.only_with(left, slot) and not grammar.is_general(phrase)
            if bound:
                return False
        return grammar.is_adjunct(phrase) and self._is_closed(words, phrase)

    def removals(self, wording: Wording, words: list[str], phrases: list[Phrase]) -> Iterator[Edit]:
        grammar = self.grammar
        for phrase in phrases:
            if not self._detachable(words, phrases, phrase):
                continue
            left, right = words[phrase.start - 1], words[phrase.end]
            previous = next((p for p in phrases if p.end == phrase.start), None)
            if following := next((p for p in phrases if p.marked and p.start == phrase.end), None):
                # Without "to X", "moved it to X at Y" would give Y another sense.
                loose = all(map(grammar.is_usual, (phrase, following))) and grammar.is_mobile(phrase)
                safe = loose or (grammar.joins(left, right) and previous is not None)
            elif is_break(left):
                safe = False
            elif previous and previous.marked:
                frame = sum(map(is_word, words)) - sum(is_word(word) for p in phrases for word in p.words)
                safe = frame > 2 or grammar.is_general(phrase)
            elif right in STOPS or right == EDGE:
                safe = grammar.ends_with(words[phrase.start - 2], left)
            else:
                free = grammar.is_mobile(phrase) or grammar.is_noun(left)
                after_noun = is_word(right) and self._stands_alone(words, phrase.start - 1)
                safe = after_noun or (free and grammar.joins(left, right))
            if safe:
                lost = marks_in(wording, phrase.start, phrase.end)
                yield Edit(phrase.start, phrase.end, (), lost, frozenset(), LIKELY)

    def _stands_alone(self, words: list[str], at: int) -> bool:
        """Whether this noun, with the word before it, is seen with no phrase of its own."""
        grammar, noun = self.grammar, words[at]
        plain = (word for word in grammar.after[noun] if is_word(word) and word not in grammar.markers)
        return grammar.is_noun(noun) and any((words[at - 1], noun, word) in grammar.triples for word in plain)

    @cached_property
    def _sightings(self) -> list[Sighting]:
        found = []
        for wording, words, phrases in self.grammar.sightings:
            ends, starts = {p.end: p.slots for p in phrases}, {p.start: p.slots for p in phrases}
            for phrase in phrases:
                start, end = phrase[:2]
                if is_free(wording.tokens, start, end):
                    if not phrase.marked and not is_value(words[start]):  # the value alone, after its label
                        start += 1
                        phrase = phrase._replace(start=start, words=phrase.words[1:])
                    tokens = self.grammar.lowered(wording.tokens[start]), *wording.tokens[start + 1 : end]
                    sides = words[start - 1], words[end], ends.get(start, ()), starts.get(end, ())
                    opening = next((p.words[0] for p in phrases if p.end == start), EDGE)
                    found.append(
                        Sighting(phrase, tokens, marks_in(wording, start, end), wording.type, *sides, opening)
                    )
        return found

    def replacements(
        self, wording: Wording, words: list[str], phrases: list[Phrase], lacking: Marks
    ) -> Iterator[Edit]:
        """One phrase for another that is seen after the same word, or beside it, as a time is by a date."""
        grammar = self.grammar
        for old in phrases:
            if not grammar.is_usual(old) or not self._detachable(words, phrases, old):
                continue
            left, lost = words[old.start - 1], marks_in(wording, old.start, old.end)
            for seen in self._offers(wording, [p for p in phrases if p != old], lacking):
                witnessed = left == seen.left and is_word(left) and len(left) > LONGEST_MARKER
                general = grammar.is_general(old) and grammar.is_general(seen.phrase)
                mobile = grammar.is_mobile(old) and grammar.is_mobile(seen.phrase)
                akin = general and mobile and old.slots in (seen.previous, seen.following)
                known = self._is_known(seen, wording) or (akin and len(phrases) == len(wording.marks) > 1)
                if seen.phrase.marked and (witnessed or akin) and known:
                    yield Edit(old.start, old.end, seen.tokens, lost, seen.marks, POSSIBLE)

    def _is_known(self, seen: Sighting, wording: Wording) -> bool:
        """Whether the phrase's slots are seen in the wording's type, and with any status that it has."""
        kinds = {mark for mark in wording.marks if not mark.copied and mark.value_class not in OPPOSITE}
        alike = (one for one in self._by_type[wording.type] if kinds <= one.marks)
        return any(one.slots.issuperset(seen.phrase.slots) for one in alike)

    def _offers(self, wording: Wording, phrases: list[Phrase], lacking: Marks) -> Iterator[Sighting]:
        """The phrases that could join these."""
        if wording.type not in self._suitable:
            self._suitable[wording.type] = self._suiting(wording.type)
        for marks, sightings in self._suitable[wording.type].items():
            if marks <= lacking:
                yield from (
                    one for one in sightings if not (one.phrase.marked and _clashes(one.phrase, phrases))
                )

    def _suiting(self, name: str) -> dict[Marks, list[Sighting]]:
        """Each distinct one once. Where a type mostly has "to" a date, "on" means otherwise."""
        found: dict[Marks, dict[Sighting, None]] = defaultdict(dict)
        for seen in self._sightings:
            new, own = seen.phrase, self._forms[name, seen.phrase.slots]
            common = self.grammar.is_common(new) and own[new.words] == max(own.values(), default=0)
            if not new.marked or (common and not self.grammar.is_eclipsed(new)):
                found[seen.marks][seen._replace(type=name, phrase=new._replace(start=0, end=0))] = None
        return {marks: list(sightings) for marks, sightings in found.items()}

    @cached_property
    def _forms(self) -> dict[tuple[str, Tokens], Counter[Tokens]]:
        """The marked phrases that each type has for some slots."""
        forms: dict[tuple[str, Tokens], Counter[Tokens]] = defaultdict(Counter)
        for seen in self._sightings:
            forms[seen.type, seen.phrase.slots][seen.phrase.words] += seen.phrase.marked
        return forms

    def _is_named(self, seen: Sighting, words: list[str], at: int) -> bool:
        """Whether the value names what the words before it speak of, as in "your parcel X"."""
        (value, *others), right = seen.phrase.words, words[at]
        known = (words[at - 2], words[at - 1], value) in self.grammar.triples
        return (
            not others
            and known
            and self.grammar.ends_phrase(right)
            and self.grammar.is_label(words[at - 1], value)
        )

    def insertions(
        self, wording: Wording, words: list[str], phrases: list[Phrase], lacking: Marks
    ) -> Iterator[Edit]:
        """A phrase goes beside what it was seen beside."""
        for seen in self._offers(wording, phrases, lacking):
            for at in range(1, len(words) - 1):
                inside = any(p.start < at < p.end for p in phrases)
                if not (inside or is_break(words[at - 1])) and (cost := self._fit(seen, words, phrases, at)):
                    yield Edit(at, at, seen.tokens, frozenset(), seen.marks, cost)

    def _fit(self, seen: Sighting, words: list[str], phrases: list[Phrase], at: int) -> float | None:
        """What it costs to put the phrase here, if it may stand here."""
        left, right, general = words[at - 1], words[at], self.grammar.is_general(seen.phrase)
        previous = next((p for p in phrases if p.end == at), None)
        following = next((p for p in phrases if p.start == at and p.marked), None)
        same_left = previous.slots == seen.previous if previous else left == seen.left
        same_right = following.slots == seen.following if following else right == seen.right
        if not seen.phrase.marked:
            telling = same_left and not previous and len(left) > LONGEST_MARKER
            fits = telling and (same_right or self._is_named(seen, words, at))
        elif previous:
            ends_clause = general and previous.start > 1 and is_break(right)
            placed = ends_clause or (previous.marked and self._is_closed(words, previous))
            # "To 5pm" follows "from 9am", but not "at 9am".
            linked = general or previous.words[0] == seen.previous_opening
            fits = same_left and linked and (same_right or placed)
        elif following:
            linked = general or right == seen.right
            fits = same_left or (same_right and linked and self.grammar.is_mobile(seen.phrase))
        else:
            fits = same_left and (same_right or is_break(right))
        return None if not fits else LIKELY if same_left and same_right else POSSIBLE


def _clashes(new: Phrase, phrases: list[Phrase]) -> bool:
    """Two phrases with one marker would compete for one role."""
    return any(p.marked and p.words[0] == new.words[0] for p in phrases)
