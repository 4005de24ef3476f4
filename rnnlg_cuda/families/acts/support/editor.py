"""Finds the edits that bring a wording nearer to an act. Each needs evidence in other wordings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import combinations, pairwise

from rnnlg_cuda.families.acts.checker.reading import fold
from rnnlg_cuda.families.acts.support.edits import LIKELY, SURE, Edit, Marks, is_free, marks_in
from rnnlg_cuda.families.acts.support.grammar import (
    STEM,
    STOPS,
    Grammar,
    Phrase,
    is_break,
    is_word,
    words_of,
)
from rnnlg_cuda.families.acts.support.phrase_edits import PhraseEdits
from rnnlg_cuda.families.acts.support.wordings import ONE, Mark, Tokens, Wording, by_type, is_value, slot_of

PREAMBLE = 4  # tokens
ALIKE = 0.5  # the share of letters that two forms of a word have in common


class Editor:
    def __init__(self, wordings: Sequence[Wording], numeric: frozenset[str]) -> None:
        self.grammar, self._wordings, self._numeric = Grammar(wordings), wordings, numeric
        self._by_type, self._phrases = by_type(self.grammar.wordings), PhraseEdits(self.grammar, numeric)

    def changes(self, wording: Wording, wanted: Marks) -> Iterator[Edit]:
        """The edits that lose something which is not wanted, or give the wording another subject."""
        words = words_of(wording.tokens)
        phrases = self.grammar.phrases(words)
        edits = [*self._phrases.subjects(wording, words, phrases)]
        if wording.marks - wanted:
            edits += [
                *self._numbers(wording, words, phrases, wanted),
                *self._answers(wording, words),
                *self._sentences(wording, words),
                *self._preambles(wording, words, phrases),
                *self._clauses(wording, words, phrases),
                *self._phrases.removals(wording, words, phrases),
                *self._phrases.replacements(wording, words, phrases, wanted - wording.marks),
            ]
        lists = *self._lists(wording, wanted), *self._first_lists(wording, words, wanted)
        return self._useful(wording, wanted, [*edits, *lists])

    def additions(self, wording: Wording, wanted: Marks) -> Iterator[Edit]:
        """These come after any changes, or a new phrase could seem to vouch for the loss of an old one."""
        words = words_of(wording.tokens)
        edits = self._phrases.insertions(wording, words, self.grammar.phrases(words), wanted - wording.marks)
        return self._useful(wording, wanted, edits)

    def _useful(self, wording: Wording, wanted: Marks, edits: Iterable[Edit]) -> Iterator[Edit]:
        for edit in dict.fromkeys(edits):  # one phrase may be seen in many places
            if not edit.gained <= wanted or not (edit.lost - wanted or edit.gained - wording.marks):
                continue
            fresh = {mark.slot for mark in edit.gained}.isdisjoint(m.slot for m in wording.marks - edit.lost)
            # A value that is said twice cannot be taken out in one place.
            gone = {m.token for m in edit.lost if m.copied} - {m.token for m in edit.gained if m.copied}
            clean = gone.isdisjoint(edit.applied(wording).tokens) and is_free(wording.tokens, *edit[:2])
            if fresh and clean and not self._needed(wording, edit):
                yield edit

    def _needed(self, wording: Wording, edit: Edit) -> bool:
        """Whether it loses a slot that the type never does without, or that a remaining word speaks of."""
        gone = {mark.slot for mark in edit.lost} - {mark.slot for mark in edit.gained}
        alike = self._by_type[wording.type]
        left = [
            word for word in map(fold, edit.applied(wording).tokens) if is_word(word) and len(word) >= STEM
        ]
        for slot in gone:
            if len(alike) > 2 and all(slot in one.slots for one in alike):
                return True
            if any(word[:STEM] == slot[:STEM] and not self.grammar.is_noun(word) for word in left):
                return True
        return False

    def _numbers(
        self, wording: Wording, words: list[str], phrases: list[Phrase], wanted: Marks
    ) -> Iterator[Edit]:
        """Singular for plural, or the reverse, where no verb could have to agree."""
        for mark in sorted(wording.marks):
            other = mark._replace(form="" if mark.form else ONE)
            if mark.copied and not mark.literal and other in wanted and mark.token in words:
                at = words.index(mark.token)
                if (
                    self._governs_nothing(words, phrases, at)
                    and (unit := self._unit(words, at, other)) is not None
                ):
                    yield Edit(at + 1, at + 1 + len(unit), unit, frozenset([mark]), frozenset([other]), SURE)

    def _governs_nothing(self, words: list[str], phrases: list[Phrase], at: int) -> bool:
        """Whether the number has a marker or a name ("room 4"), or closes a clause after a rare word."""
        previous, slot = words[at - 1], slot_of(words[at])
        named = len(previous) > 2 and slot.startswith(previous[:STEM])
        closes = (
            at > 3 and all(map(is_break, words[at + 2 : at + 3])) and len(self.grammar.holders[previous]) == 1
        )
        return named or closes or any(p.marked and p.start <= at < p.end for p in phrases)

    def _unit(self, words: list[str], at: int, number: Mark) -> Tokens | None:
        """The word after the value as the other number needs it. Empty if it is no unit, None if unknown."""
        grammar, following = self.grammar, words[at + 1]
        after_names = (word for word in grammar.before[following] if is_value(word))
        if grammar.ends_phrase(following) or any(slot_of(word) not in self._numeric for word in after_names):
            return ()
        if not (grammar.is_unit(words[at], following) or grammar.ends_phrase(words[at + 2])):
            return None
        forms = [word for word in sorted(grammar.after_number.get(number, ())) if word[:1] == following[0]]
        form = max(forms, key=lambda word: _likeness(word, following), default="")
        return (grammar.lowered(form),) if _likeness(form, following) >= ALIKE else None

    def _lists(self, wording: Wording, wanted: Marks) -> Iterator[Edit]:
        """A list of two or more gets another length. One value is no list, and needs a row of its own."""
        for slot in sorted(wording.slots):
            had, asked = (frozenset(m for m in marks if m.slot == slot) for marks in (wording.marks, wanted))
            places = [
                at for at, token in enumerate(wording.tokens) if is_value(token) and slot_of(token) == slot
            ]
            if had == asked or len(asked) < 2 or not 2 <= len(places) == len(had):
                continue
            if not all(m.value_class[1:].isdecimal() and m.copied for m in had | asked):
                continue
            *inner, last = (wording.tokens[a + 1 : b] for a, b in pairwise(places))
            if any(map(is_word, (fold(t) for gap in (*inner, last[:-1]) for t in gap))) or len(last) > 2:
                continue
            comma = inner[0] if inner else self._comma
            values = [mark.token for mark in sorted(asked, key=lambda mark: int(mark.value_class[1:]))]
            listed = [token for value in values[:-2] for token in (value, *comma)]
            tokens = (*listed, values[-2], *(last if listed else last[-1:]), values[-1])
            yield Edit(places[0], places[-1] + 1, tokens, had, asked, SURE if inner else LIKELY)

    def _first_lists(self, wording: Wording, words: list[str], wanted: Marks) -> Iterator[Edit]:
        """A list for a single value that is no subject, joined as the type's other lists of that slot are."""
        for mark in sorted(wording.marks):
            first, second = (Mark(mark.slot, value_class) for value_class in ("_1", "_2"))
            if (
                mark != first
                or second in wording.marks
                or second not in wanted
                or mark.token not in words[2:]
            ):
                continue
            at = words.index(mark.token)
            if self.grammar.ends_phrase(words[at + 1]) and words[at - 1] not in self.grammar.articles:
                for other in self._by_type[wording.type]:
                    for pair in zip(other.tokens, other.tokens[1:], other.tokens[2:], strict=False):
                        if pair[::2] == (first.token, second.token) and pair[1] in self.grammar.conjunctions:
                            yield Edit(
                                at, at + 1, pair, frozenset([first]), frozenset([first, second]), LIKELY
                            )

    @cached_property
    def _comma(self) -> Tokens:
        commas = (t for one in self._wordings for t in one.tokens if fold(t) in ("、", "，", "،"))
        return (next(commas, ","),)

    def _answers(self, wording: Wording, words: list[str]) -> Iterator[Edit]:
        """Another value of a fact that is not copied, by the words in which two wordings differ for it."""
        for old, new, lost, gained in self._contrasts:
            echoed = {m.value_class for m in lost} & {m.value_class for m in wording.marks - lost}  # by "too"
            if lost <= wording.marks and not echoed:
                for at in range(len(words) - len(old)):
                    if tuple(words[at : at + len(old)]) == old:
                        yield Edit(at + 1, at + len(old), new, lost, gained, LIKELY)

    @cached_property
    def _contrasts(self) -> list[tuple[Tokens, Tokens, Marks, Marks]]:
        """The old words run from the last one in common to the end, so that a negation takes in no more."""
        groups: dict[object, list[tuple[Wording, Mark]]] = defaultdict(list)
        for wording in self._wordings:
            for mark in wording.marks:
                if not mark.copied:
                    groups[wording.type, mark.slot, wording.marks - {mark}].append((wording, mark))
        found = []
        for group in groups.values():
            for pair in combinations(group, 2):
                for (first, lost), (second, gained) in pair, pair[::-1]:
                    pairs = zip(words_of(first.tokens), words_of(second.tokens), strict=False)
                    same = next((at for at, (one, other) in enumerate(pairs) if one != other), 0)
                    old, new = first.tokens[same:], second.tokens[same:]
                    if lost == gained or not same or any(map(is_value, old + new)):
                        continue
                    named = any(self.grammar.names(fold(token), lost) for token in old)
                    others = (mark for mark in first.marks - {lost} if not mark.copied)
                    if named and not any(others):
                        anchored = tuple(map(fold, first.tokens[same - 1 :]))
                        found.append((anchored, new, frozenset([lost]), frozenset([gained])))
        return found

    def _stated(self, wording: Wording, words: list[str], start: int, end: int) -> Marks | None:
        """The marks that only these words state, or None if it is unclear where some fact is stated."""
        inside, outside = words[start:end], words[:start] + words[end:]
        stated = set(marks_in(wording, start, end))
        for mark in wording.marks:
            if mark.literal:
                return None
            if not mark.copied:
                here, elsewhere = (
                    any(self.grammar.names(w, mark) for w in side) for side in (inside, outside)
                )
                if here == elsewhere:
                    return None
                if here:
                    stated.add(mark)
        return frozenset(stated)

    def _sentences(self, wording: Wording, words: list[str]) -> Iterator[Edit]:
        """Without a later sentence."""
        for start, end in list(self.grammar.sentences(wording.tokens))[1:]:
            if lost := self._stated(wording, words, start, end):
                yield Edit(start, end, (), lost, frozenset(), SURE)

    def afterthoughts(self, wording: Wording) -> Iterator[Wording]:
        """Its later sentences that state facts, and open as a first one could: "he" would need its noun.
        Also a last clause whose subject is its fact, as in "..., breakfast is included"."""
        grammar, words = self.grammar, words_of(wording.tokens)
        sentences = list(grammar.sentences(wording.tokens))
        last, stop = sentences[-1]
        commas = [at + 1 for at in range(last, stop - 4) if words[at] == ","]
        for start, end in [*sentences[1:], *((at, stop) for at in commas[-1:])]:
            if not (stated := self._stated(wording, words, start, end)):
                continue
            worded = [mark for mark in stated if not mark.copied]
            first, second = (any(grammar.names(w, m) for m in worded) for w in words[start : start + 2])
            opens = grammar.opens(words[start])
            if words[start - 1] == ",":
                stands = first or (second and opens and words[start] not in grammar.markers)
            else:
                stands = first or second or opens
            if stands:
                yield Wording(wording.type, stated, wording.tokens[start:end])

    def _preambles(self, wording: Wording, words: list[str], phrases: list[Phrase]) -> Iterator[Edit]:
        """Without a few words before a comma, as in "Instead of X, it starts at Y"."""
        if phrases and phrases[0].marked and (comma := phrases[0].end) <= PREAMBLE and words[comma] == ",":
            rest = words[comma + 1 :]
            stands = "," not in rest and len(rest) > PREAMBLE and self.grammar.opens(rest[0])
            if stands and (lost := self._stated(wording, words, 0, comma)):
                yield Edit(0, comma + 1, (), lost, frozenset(), LIKELY)

    def _clauses(self, wording: Wording, words: list[str], phrases: list[Phrase]) -> Iterator[Edit]:
        """Without the clause that a conjunction or a comma adds to a sentence."""
        for first, end in self.grammar.sentences(wording.tokens):
            end -= words[end - 1] in STOPS
            for at in range(first + 3, end - 3):
                adds = self._is_added(words, at) or self._is_appended(words, phrases, first, at, end)
                if adds and (lost := self._stated(wording, words, at, end)):
                    yield Edit(at, end, (), lost, frozenset(), LIKELY)

    def _is_added(self, words: list[str], at: int) -> bool:
        """Whether a conjunction here, or after this comma, joins clauses and not values."""
        grammar, comma = self.grammar, words[at] == ","
        joint, following = words[at + comma : at + comma + 2]
        if joint not in grammar.conjunctions or is_value(following) or following in grammar.markers:
            return False
        return comma or is_value(words[at - 1]) or grammar.joins(words[at - 1], ".")

    def _is_appended(self, words: list[str], phrases: list[Phrase], first: int, at: int, end: int) -> bool:
        """Whether this is the sentence's one comma, and what is before it opens as a whole one can."""
        grammar = self.grammar
        if words[at] != "," or words[first:end].count(",") > 1 or words[first] in grammar.markers:
            return False
        opens = any(text[0] == words[first] and "," not in text for text in grammar.texts)
        # A name before the comma may only be a greeting's.
        states = any(first <= p.start and (p.end < at or (p.end == at and p.marked)) for p in phrases)
        return opens and states and at - first > 3 and not is_value(words[at + 1])


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()
