"""Learns which act types may be said in parts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from rnnlg_cuda.families.acts.checker.reading import fold
from rnnlg_cuda.families.acts.support.grammar import QUESTION_MARKS, STEM, STOPS, is_word
from rnnlg_cuda.families.acts.support.wordings import Wording, by_type, is_value
from rnnlg_cuda.families.acts.text.entries import special_class
from rnnlg_cuda.families.acts.text.notation import Example

LIFT = 4  # a negator is so many times commoner with a no than elsewhere
NEGATIVE_SHARE = 0.3  # of a type's wordings hold a negator that no fact explains, before the type denies
SURE_SHARE = 0.5  # a negator that so many of a no's wordings hold counts double
RAREST = 0.05  # the share of a no's wordings that hold a negator, at least
SUBJECT_SHARE = 0.75
PREDICATE_SHARE = 0.5  # of a type's wordings say the same after their facts
COUNT_DIGITS = 2  # longer numbers are taken for names, as of a room or a flight


def _forms(wording: Wording) -> set[str]:
    """Its words, cut so that "keine" is "keinen", and "isn't" is "can't"."""
    words = [word for word in map(fold, wording.tokens) if is_word(word)]
    return {word[-3:] if "'" in word[-2:] else word[:STEM] for word in words}


def _worded(wording: Wording) -> set[str]:
    return {mark.value_class.partition(" ")[0] for mark in wording.marks if not mark.copied}


def _answers(wordings: Sequence[Wording]) -> set[str]:
    """The values that could mean no. A table may have its own, such as `nein`, which several slots share."""
    facts = {(m.slot, m.value_class) for wording in wordings for m in wording.marks if not m.copied}
    shared = Counter(value for _, value in facts if not special_class(value))
    return {"no"} | {value for value, slots in shared.items() if slots > 1}


def negators_of(wordings: Sequence[Wording], no: str) -> dict[str, float]:
    """The words that come with this answer, for several slots, and otherwise seldom.
    Each has the share of the answer's wordings that hold it."""
    denials: dict[str, list[Wording]] = defaultdict(list)
    others: dict[str, list[Wording]] = defaultdict(list)
    sizes = Counter[bool]()
    for wording in wordings:
        if (denies := no in _worded(wording)) or _worded(wording).isdisjoint(("dontcare", "none")):
            sizes[denies] += 1
            for form in _forms(wording):
                (denials if denies else others)[form].append(wording)
    found, names = {}, {wording.type for wording in wordings}
    for form, seen in denials.items():
        denied = [{mark.slot for mark in one.marks if mark.value_class == no} for one in seen]
        share, types = len(seen) / sizes[True], {one.type for one in others[form]}
        general = not set.intersection(*denied) and share * sizes[False] >= LIFT * len(others[form])
        general = general and len(types) <= max(2, len(names) // 3)
        if share >= RAREST and (general or form == no):
            found[form] = share
    return found


def indivisible_types(wordings: Sequence[Wording]) -> frozenset[str]:
    """Those that deny, as their words or their names show, and those whose facts select. If the corpus does
    not show how it negates, also those that it neither says in two sentences nor gives a subject."""
    distinct = list({(wording.type, wording.tokens): wording for wording in wordings}.values())
    # Of a table's own answers, the no is the one with a word of its own.
    answers = sorted(_answers(distinct))
    candidates = [negators_of(distinct, no) for no in answers]
    negators = max(candidates, key=lambda shares: max(shares.values(), default=0))
    least = dict.fromkeys(answers, SURE_SHARE / 3)  # an answer's own word needs less proof
    sure, found = {form for form, share in negators.items() if share >= least.get(form, SURE_SHARE)}, set()
    for name, group in by_type(distinct).items():
        plain = [_forms(one) for one in group if _worded(one) <= {"yes"}]
        denials = sum(2 if forms & sure else not forms.isdisjoint(negators) for forms in plain)
        named = any(special_class(word) in ("no", "none") for word in name.split("_"))
        denies = named or denials >= max(1, NEGATIVE_SHARE * len(plain))
        if denies or (_selects(group) and not name.startswith("?")) or not (negators or _divides(group)):
            found.add(name)
    return frozenset(found)


def _has_subject(group: Sequence[Wording]) -> bool:
    slots = Counter(slot for wording in group for slot in wording.slots)
    return len(group) > 1 and max(slots.values(), default=0) >= SUBJECT_SHARE * len(group)


def _selects(group: Sequence[Wording]) -> bool:
    """Whether one thing is said of whatever the facts pick out, as in "Sites in Kent are sold out" and
    "Sites with showers are sold out". Each part would then claim more than the whole."""
    holders, after_facts = Counter[tuple[str, str]](), set[tuple[str, str]]()
    for wording in (one for one in group if one.marks and QUESTION_MARKS.isdisjoint(map(fold, one.tokens))):
        words = [fold(token) for token in wording.tokens if is_word(token) or is_value(token)]
        pairs = list(pairwise(words))
        first = next((at for at, token in enumerate(words) if is_value(token)), len(pairs) - 1)
        holders.update({pair for pair in pairs if not any(map(is_value, pair))})
        after_facts.update(pairs[first:])
    most = max((holders[pair] for pair in after_facts), default=0)
    return not _has_subject(group) and most >= max(2, PREDICATE_SHARE * len(group))


def _divides(group: Sequence[Wording]) -> bool:
    return _has_subject(group) or any(
        not STOPS.isdisjoint(map(fold, wording.tokens[:-1])) for wording in group
    )


def counted_slots(examples: Sequence[Example]) -> frozenset[tuple[str, str]]:
    """A whole number that most acts of a type have. The type is named after it; or it is small, and the
    sentences do not open with a name, as "Hotel Adler has 3 stars" does."""
    types, numbers, named = Counter[str](), Counter[tuple[str, str]](), Counter[str]()
    for example in examples:
        name, opening = example.act.type, example.text.split(maxsplit=2)[:2]
        types[name] += 1
        for slot, value, _ in example.act.items:
            numbers[name, slot] += value.isdecimal() and (len(value) <= COUNT_DIGITS or slot in name)
        named[name] += any(not v.isdecimal() and v.split()[0] in opening for _, v, _ in example.act.items)
    return frozenset(
        (name, slot)
        for (name, slot), count in numbers.items()
        if 3 * count >= 2 * types[name] and (slot in name or 2 * named[name] < types[name])
    )
