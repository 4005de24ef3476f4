"""From examples to a checker."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rnnlg_cuda.families.acts.checker.reading import ANY, COPIED, OPPOSITE, Checker, Cue, Fact
from rnnlg_cuda.families.acts.checker.scanner import Phrase, Scanner
from rnnlg_cuda.families.acts.text.codec import TYPE_SLOT, Codec
from rnnlg_cuda.families.acts.text.entries import special_class
from rnnlg_cuda.families.acts.text.notation import Example
from train.families.acts.checker.negation import Sighting, learn_negation
from train.families.acts.checker.phrases import Covering

MOST_SIGHTINGS = 6000
RELIABLE_ANSWERS = 0.8  # with fewer of its mentions read rightly, a yes/no slot is only checked for a mention
REQUIRED_SHARE = 0.5  # of a fact's sentences must hold a known wording, before one is demanded
CONSTANT_SHARE = 0.9
REPEATED_SHARE = 0.15
VALUE_SHARE = 0.6  # of the uses of some words must be as a slot's value, before any use counts as one


class Labelled(NamedTuple):
    words: list[str]
    facts: list[Fact]


def labelled(codec: Codec, examples: Sequence[Example]) -> list[Labelled]:
    facts = {act: [claim.fact for claim in codec.claims(act)] for act in {e.act for e in examples}}
    return [Labelled(codec.folded(example), facts[example.act]) for example in examples]


def learn_checker(codec: Codec, examples: Sequence[Example]) -> Checker:
    rows = labelled(codec, examples)
    facts = {fact for row in rows for fact in row.facts if fact[1] != COPIED}
    worded = {slot for slot, value in facts if not special_class(value)}
    answers = frozenset(slot for slot, _ in facts) - worded
    types = ["" if codec.joins else example.act.type for example in examples]  # joined ones are facts
    cues = _cues(codec, rows, answers, types) if facts else {}
    checker = _with_negation(Checker(_written_values(codec, examples, rows) | cues, answers=answers), rows)

    stated, twice, uses = Counter[Fact](), Counter[Fact](), Counter[Fact]()
    for words, wanted in rows:
        mentions = checker.read(words)
        for fact in facts.intersection(wanted):
            count = sum(checker.states(mention.fact, fact) for mention in mentions)
            uses[fact] += 1
            stated[fact] += count > 0
            twice[fact] += count > wanted.count(fact)
    return replace(
        checker,
        required=frozenset(fact for fact in uses if stated[fact] >= REQUIRED_SHARE * uses[fact]),
        repeatable=frozenset(fact for fact in uses if twice[fact] > REPEATED_SHARE * uses[fact]),
    )


def _cues(codec: Codec, rows: list[Labelled], answers: frozenset[str], types: list[str]) -> dict[Phrase, Cue]:
    """Each of the `answers` is one label, and each worded value of any other slot is one. So are yes and no
    where nearly every act has the slot, since no phrase could then show the slot itself."""
    uses = Counter(slot for row in rows for slot in {slot for slot, value in row.facts if value in OPPOSITE})
    constant = {slot for slot in answers if uses[slot] >= CONSTANT_SHARE * len(rows)}
    named = answers - constant
    held = [
        {(slot, ANY if slot in named else value) for slot, value in row.facts if value != COPIED}
        for row in rows
    ]
    labels = sorted(set().union(*held))
    columns = {label: column for column, label in enumerate(labels)}
    has = np.zeros((len(rows), len(labels)), bool)
    for row, own in zip(has, held, strict=True):
        row[[columns[label] for label in own]] = True
    rival, copied = np.zeros_like(has), np.zeros_like(has)
    for row, (_, facts) in zip(copied, rows, strict=True):
        row[[columns[slot, ANY] for slot, value in facts if value == COPIED and slot in named]] = True
    for slot in {slot for slot, _ in labels}:
        same = [column for column, label in enumerate(labels) if label[0] == slot]
        counts = has[:, same].sum(axis=1)
        rival[:, same] = (counts > 0)[:, None] & (counts.max() == 1)

    covering = Covering(
        [row.words for row in rows], has, copied, rival, np.unique(types, return_inverse=True)[1]
    )
    spellings = {
        (codec.phrase(spelling), column)
        for column, (_, value) in enumerate(labels)
        if value != ANY and not special_class(value)
        for spelling in (value, re.sub(r"[-/_]", " ", value), value.replace(" ", "-"))
    }
    for phrase, column in sorted(spellings, key=lambda pair: (-len(pair[0]), pair)):
        covering.offer(phrase, column)
    chosen = {phrase: labels[column] for phrase, column in covering.run().items()}
    cues = {phrase: Cue(slot, ANY if slot in constant else value) for phrase, (slot, value) in chosen.items()}

    # What is left may name a slot and suit several of its values, as "expensive" suits two price ranges.
    slots, groups = np.unique([slot for slot, _ in labels], return_inverse=True)
    covering.merge(groups)
    vague = {phrase: str(slots[group]) for phrase, group in covering.run().items()}
    unfit = answers | {TYPE_SLOT}
    return {phrase: Cue(slot, ANY) for phrase, slot in vague.items() if slot not in unfit} | cues


def _written_values(codec: Codec, examples: Sequence[Example], rows: list[Labelled]) -> dict[Phrase, Cue]:
    """The values of delexicalised slots that some sentences bring in unasked, as a model learns to."""
    given = Counter(
        (value.lower(), slot)
        for example in examples
        for slot, value, _ in example.act.items
        if slot in codec.verbatim
        and not special_class(value)
        and (codec.style, slot) != ("benchmark", "type")
    )
    values = {codec.phrase(value): (slot, count) for (value, slot), count in reversed(given.most_common())}
    known = {word for row in rows for word in row.words}
    scanner = Scanner(phrase for phrase in values if phrase and known.issuperset(phrase))
    unasked = Counter(phrase for row in rows for _, phrase in scanner(row.words))
    return {
        phrase: Cue(values[phrase][0], COPIED)
        for phrase, count in unasked.items()
        if values[phrase][1] >= VALUE_SHARE * (values[phrase][1] + count)
    }


def _with_negation(checker: Checker, rows: list[Labelled]) -> Checker:
    by_slot: dict[str, list[Sighting]] = defaultdict(list)
    for words, facts in rows:
        for end, phrase in checker.scanner(words):
            slot = checker.cues[phrase].slot
            values = {value for name, value in facts if name == slot}
            if slot in checker.answers and values in ({"yes"}, {"no"}):
                by_slot[slot].append(Sighting(phrase, words, end, "no" in values))
    both = {slot: seen for slot, seen in by_slot.items() if len({one.negative for one in seen}) == 2}
    if not both:
        return checker
    each = MOST_SIGHTINGS // len(both)
    found = learn_negation([one for seen in both.values() for one in seen[:: 1 + len(seen) // each]])
    cues = dict(checker.cues)
    for phrase, (negative, reach) in found.readings.items():
        cues[phrase] = Cue(cues[phrase].slot, "no" if negative else "yes", reach)
    tried = Checker(cues, found.negators, found.stops_before, found.stops_after, checker.answers)

    for slot, seen in both.items():
        right = Counter[Phrase]()
        for one in seen:
            right[one.phrase] += tried.value_of(one.phrase, one.words, one.end) == (
                "no" if one.negative else "yes"
            )
        if right.total() < RELIABLE_ANSWERS * len(seen):
            cues = cues | dict.fromkeys(right, Cue(slot, ANY))
        else:  # a phrase that was too rare to be sampled must not pass for either answer
            cues = {p: cue for p, cue in cues.items() if cue.slot != slot or cue.value in OPPOSITE}
    return replace(tried, cues=cues)
