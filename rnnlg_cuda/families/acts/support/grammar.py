"""What a few wordings show of their language: which words introduce values, and which may stand together.

No word is built in. All that is assumed is that words such as "on" or "für" are short, come before values,
and follow many different words. Where a language has no such words, no phrase is found, and none is moved.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, permutations
from typing import NamedTuple

from rnnlg_cuda.families.acts.checker.reading import OPPOSITE, fold
from rnnlg_cuda.families.acts.support.wordings import ONE, Mark, Tokens, Wording, is_value, slot_of

EDGE = ""  # stands before a wording's first word, and after its last
STOPS = frozenset(".!?。！？؟।")
QUESTION_MARKS = frozenset("?？؟")
LONGEST_MARKER = 4  # letters
STEM = 4  # letters that a word shares with the slot or the value which it names


class Phrase(NamedTuple):
    """A value, or several that belong together, with the words that are theirs: "at our X depot"."""

    start: int
    end: int
    words: Tokens
    slots: tuple[str, ...]
    marked: bool
    """Whether a marker introduces it. Only then is it known not to be a subject or an object."""


def is_word(word: str) -> bool:
    return word[:1].isalnum() and not is_value(word)


def is_break(word: str) -> bool:
    return not word[:1].isalnum()


def words_of(tokens: Tokens) -> list[str]:
    """Folded, and with an edge at the end, which index -1 reaches too."""
    return [*map(fold, tokens), EDGE]


class Grammar:
    def __init__(self, wordings: Sequence[Wording]) -> None:
        # A wording that serves both singular and plural is one piece of evidence.
        singular_first = sorted(wordings, key=lambda one: all(mark.form != ONE for mark in one.marks))
        self.wordings = list({wording.tokens: wording for wording in singular_first}.values())
        self.texts = [words_of(wording.tokens) for wording in self.wordings]
        self.before: dict[str, Counter[str]] = defaultdict(Counter)
        self.after: dict[str, Counter[str]] = defaultdict(Counter)
        self.holders: dict[str, list[Wording]] = defaultdict(list)
        self.with_slot: dict[str, list[Wording]] = defaultdict(list)
        self.triples: set[Tokens] = set()
        for wording, words in zip(self.wordings, self.texts, strict=True):
            for left, right in pairwise([EDGE, *words]):
                self.before[right][left] += 1
                self.after[left][right] += 1
            self.triples.update(zip([EDGE, *words], words, words[1:], strict=False))
            for word in set(words):
                self.holders[word].append(wording)
            for slot in wording.slots:
                self.with_slot[slot].append(wording)
        self.after_number: dict[Mark, set[str]] = defaultdict(set)
        for wording in wordings:
            following = dict(pairwise(words_of(wording.tokens)))
            for mark in wording.marks:
                if mark.copied and mark.token in following:
                    self.after_number[mark].add(following[mark.token])

    def joins(self, left: str, right: str) -> bool:
        """Whether some wording has the two side by side. One final mark is as good as another."""
        following = self.after[left]
        return right in following or (right in STOPS and not STOPS.isdisjoint(following))

    def ends_with(self, first: str, second: str) -> bool:
        return any((first, second, stop) in self.triples for stop in (*STOPS, EDGE))

    def opens(self, word: str) -> bool:
        """Whether some wording starts with it. "We'll" is as good as "we"."""
        return any(word.partition("'")[0] == first.partition("'")[0] for first in self.after[EDGE])

    def ends_phrase(self, following: str) -> bool:
        return is_break(following) or following in self.markers

    def only_with(self, word: str, slot: str) -> bool:
        return all(slot in wording.slots for wording in self.holders[word])

    @cached_property
    def markers(self) -> frozenset[str]:
        """The prepositions and articles: short words that come just before values, after various words.
        One that more often follows a value is a postposition, and belongs to that value."""
        near, direct = Counter[str](), Counter[str]()
        for words in self.texts:
            for at, word in enumerate(words[:-1]):
                if not self._links(words, at - 1):
                    ahead = words[at + 1 : at + 3]
                    near[word] += is_value(ahead[0]) or (is_word(ahead[0]) and any(map(is_value, ahead)))
                    direct[word] += is_value(ahead[0])
        return frozenset(
            word
            for word in +direct
            if is_word(word)
            and len(word) <= LONGEST_MARKER
            and len(self.before[word]) > 1
            and near[word] > 1
            and word not in self.conjunctions
            and sum(n for left, n in self.before[word].items() if is_value(left)) <= near[word]
            and (3 if direct[word] > 2 else 2) * near[word] >= self.before[word].total()
        )

    @cached_property
    def articles(self) -> frozenset[str]:
        """The markers that often follow another one. Alone, they may introduce a subject or an object."""
        return frozenset(
            word
            for word in self.markers
            if 5 * sum(self.before[word][other] for other in self.markers) >= self.before[word].total()
        )

    @cached_property
    def conjunctions(self) -> frozenset[str]:
        """The words that join the members of a list."""
        return frozenset(
            word
            for words in self.texts
            for left, word, right in zip(words, words[1:], words[2:], strict=False)
            if is_word(word) and is_value(left) and is_value(right) and slot_of(left) == slot_of(right)
        )

    def is_noun(self, word: str) -> bool:
        """What a table is about is named in many wordings, by a longer word than "it", and often after the
        same word, such as "your"."""
        before = self.before[word]
        usual = max((count for other, count in before.items() if not is_value(other)), default=0)
        return is_word(word) and len(word) > 3 and len(self.holders[word]) > 3 and 3 * usual >= before.total()

    def _links(self, words: Sequence[str], at: int) -> bool:
        """Whether the values at `at` and two places on are one list, or a pair such as a start and an end."""
        if at < 0 or at + 2 >= len(words) or not (is_value(words[at]) and is_value(words[at + 2])):
            return False
        first, second = slot_of(words[at]), slot_of(words[at + 2])
        return first == second or (first, second) in self._pairs

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        """A slot that recurs, always before the same other one, which in turn mostly follows it."""
        linked = Counter(
            (slot_of(first), slot_of(second))
            for words in self.texts
            for first, second in zip(words, words[2:], strict=False)
            if is_value(first) and is_value(second)
        )
        return {
            (first, second)
            for (first, second), count in linked.items()
            if 1 < count == len(self.with_slot[first]) and 2 * count > len(self.with_slot[second])
        }

    def phrases(self, words: Sequence[str]) -> list[Phrase]:
        found: list[Phrase] = []
        for first, word in enumerate(words):
            floor = found[-1].end if found else 0
            if first < floor or not is_value(word):
                continue
            last = first
            while self._links(words, last):
                last += 2
            start, marked = self._opening(words, first, last, floor)
            end = last + 1 + self.is_unit(words[last], words[last + 1])
            slots = tuple(dict.fromkeys(slot_of(word) for word in words[first:end] if is_value(word)))
            found.append(Phrase(start, end, tuple(words[start:end]), slots, marked))
        return found

    def _opening(self, words: Sequence[str], first: int, last: int, floor: int) -> tuple[int, bool]:
        start, previous = first, words[first - 1]
        if start > floor and previous not in self.markers and self.is_label(previous, words[first]):
            start -= 1
        bare = start
        if start - 1 > floor and words[start - 2] in self.markers and self._is_article(words[start - 1]):
            start -= 1
        while start > floor and words[start - 1] in self.markers:
            start -= 1
        # The word that opens a pair, as "between" does, may be of any length.
        paired = slot_of(words[first]) != slot_of(words[last])
        if start == bare:
            return start, paired and bare < first
        # "El 3 de mayo" needs no preposition, which shows where it directly follows another value.
        adjunct = start + 1 == first and any(
            (*pair, words[first]) in self.triples for pair in self._after_values(words[start])
        )
        return start, words[start] not in self.articles or adjunct

    def _is_article(self, word: str) -> bool:
        """One that comes before too few values to be a marker, as "the" does."""
        after_markers = sum(other in self.markers for other in self.before[word])
        varied = len(word) <= LONGEST_MARKER and len(self.after[word]) > 2
        return is_word(word) and varied and after_markers + (EDGE in self.before[word]) > 1

    def _after_values(self, word: str) -> Iterator[tuple[str, str]]:
        return ((left, word) for left in self.before[word] if is_value(left))

    def is_label(self, word: str, value: str) -> bool:
        """Whether the word says what the value is, as in "platform 4"."""
        together = self.before[value][word]
        usual = 5 * together >= 2 * self.before[value].total()
        return is_word(word) and together > 1 and usual and 5 * together >= 2 * self.after[word].total()

    def is_unit(self, value: str, word: str) -> bool:
        """Whether the word belongs to the value before it, as in "4 days". Its other forms count with it."""
        if not is_word(word) or word in self.markers:
            return False
        following = self.after[value]
        alike = sum(count for other, count in following.items() if other[:3] == word[:3])
        return (
            2 * alike > following.total() and 2 * following[word] >= self.before[word].total() and alike > 1
        )

    @cached_property
    def sightings(self) -> list[tuple[Wording, list[str], list[Phrase]]]:
        return [
            (one, words, self.phrases(words)) for one, words in zip(self.wordings, self.texts, strict=True)
        ]

    @cached_property
    def _uses(self) -> dict[tuple[str, ...], Counter[str]]:
        """How often each marker introduces some slots. Wordings that are alike up to there count once,
        and a singular one, which mostly repeats its plural, does not count."""
        contexts = {
            (phrase.slots, phrase.words[0], tuple(words[max(0, phrase.start - 2) : phrase.start]))
            for wording, words, phrases in self.sightings
            for phrase in phrases
            if phrase.marked and not any(mark.form == ONE for mark in wording.marks)
        }
        uses: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        for slots, marker, _ in contexts:
            uses[slots][marker] += 1
        return uses

    def is_usual(self, phrase: Phrase) -> bool:
        """Whether it is the ordinary way to add its slot, as "on" is for a date. "To" needs its verb."""
        uses = self._uses.get(phrase.slots, Counter())
        return phrase.marked and 1 < uses[phrase.words[0]] >= uses.total() / 2

    def is_adjunct(self, phrase: Phrase) -> bool:
        """Whether a sentence could do without it. "Is X" looks like "at X", but is seldom so widely used."""
        widely = sum(phrase.words[0] in uses for uses in self._uses.values()) > 2
        return self.is_usual(phrase) or (phrase.marked and widely)

    def is_mobile(self, phrase: Phrase) -> bool:
        """Whether it is ever seen apart from its verb: after another phrase, or first in a clause."""
        return (phrase.slots, phrase.words[0]) in self._mobile

    @cached_property
    def _mobile(self) -> set[tuple[Tokens, str]]:
        return {
            (phrase.slots, phrase.words[0])
            for _, words, phrases in self.sightings
            for phrase in phrases
            if is_break(words[phrase.start - 1]) or any(other.end == phrase.start for other in phrases)
        }

    def is_eclipsed(self, phrase: Phrase) -> bool:
        """Whether a reader would take it for a commoner slot, as an arrival "at X" for a departure."""
        return (phrase.slots, phrase.words[0]) in self._eclipsed

    @cached_property
    def _eclipsed(self) -> set[tuple[Tokens, str]]:
        return {
            (rare.slots, rare.words[0])
            for _, _, phrases in self.sightings
            for rare, common in permutations(phrases, 2)
            if rare.words[0] == common.words[0]
            and len(self.with_slot[common.slots[0]]) > len(self.with_slot[rare.slots[0]])
        }

    def is_common(self, phrase: Phrase) -> bool:
        """Whether it is usual, and no other words for its slots are commoner."""
        forms = self._forms[phrase.slots]
        return self.is_usual(phrase) and forms[phrase.words] == max(forms.values())

    @cached_property
    def _forms(self) -> dict[tuple[str, ...], Counter[Tokens]]:
        forms: dict[tuple[str, ...], Counter[Tokens]] = defaultdict(Counter)
        for _, _, phrases in self.sightings:
            for phrase in phrases:
                forms[phrase.slots][phrase.words] += phrase.marked
        return forms

    def is_general(self, phrase: Phrase) -> bool:
        """Whether it is usual, and serves several act types, so that it depends on no one verb."""
        return self.is_usual(phrase) and len(self._types[phrase.words]) > 1

    @cached_property
    def _types(self) -> dict[Tokens, set[str]]:
        types: dict[Tokens, set[str]] = defaultdict(set)
        for wording, _, phrases in self.sightings:
            for phrase in phrases:
                types[phrase.words].add(wording.type)
        return types

    def sentences(self, tokens: Tokens) -> Iterator[tuple[int, int]]:
        """Where each starts and ends. A short word that always has a full stop is an abbreviation."""
        words, start = words_of(tokens), 0
        for at, word in enumerate(words[:-2]):
            previous, following = words[at - 1], tokens[at + 1]
            shortened = word == "." and len(previous) <= STEM and set(self.after[previous]) == {"."}
            if word in STOPS and words[at + 1] not in STOPS and not shortened and not following[0].islower():
                yield start, at + 1
                start = at + 1
        yield start, len(tokens)

    def names(self, word: str, mark: Mark) -> bool:
        """Whether the word is a sign of a fact that is not copied. For yes and no, it is of their slot."""
        if not is_word(word):
            return False
        answer = mark.value_class in OPPOSITE
        if len(word) >= STEM and word[:STEM] in f"{mark.slot} {mark.value_class}":
            return True
        holders = self.holders[word]
        return len(holders) > 1 and all(
            mark.slot in one.slots if answer else mark in one.marks for one in holders
        )

    def lowered(self, token: str) -> str:
        """A sentence's first token, as the corpus writes it elsewhere."""
        return self._inner.get(fold(token), token)

    @cached_property
    def _inner(self) -> dict[str, str]:
        return {
            fold(token): token
            for wording in self.wordings
            for previous, token in pairwise(wording.tokens)
            if is_word(fold(previous)) or is_value(previous)
            if token.isalpha()
        }
