"""Takes an act apart, where the model cannot say it whole, and finds stand-ins for what it never saw."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from rnnlg_cuda.families.acts.checker.reading import Fact
from rnnlg_cuda.families.acts.checker.verdict import Finding
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.entries import entries, members, plain_value, special_class, unlisted
from rnnlg_cuda.families.acts.text.notation import Act, Item


class Adapted(NamedTuple):
    act: Act
    problems: tuple[Finding | str, ...] = ()
    stand_ins: tuple[tuple[str, Item], ...] = ()
    """Each known value that the sentence must spell out, and the item whose value then replaces it."""


def related_type(codec: Codec, name: str) -> str | None:
    """The known type that shares most words with this one, and then has fewest others."""

    def words(text: str) -> set[str]:
        return set(text.lstrip("?").replace("-", "_").split("_"))

    def distance(known: str) -> tuple[bool, int, int]:
        return known != name, -len(words(known) & words(name)), len(words(known))

    related = [known for known in codec.ontology.types if words(known) & words(name)]
    return min(related, key=distance, default=None)


def adapted(codec: Codec, act: Act) -> Adapted:
    """The nearest act of which training saw each type and each item, if not together."""
    if not codec.unseen(act):
        return Adapted(act)
    types = {name: related_type(codec, name) or name for name in act.type.split("@")}
    problems: list[Finding | str] = [
        f"the act type {name} is unknown, and was worded as {known}"
        for name, known in types.items()
        if name != known
    ]
    first, items, stand_ins = next(iter(types.values())), list[Item](), dict[str, Item]()
    given = {plain_value(member) for item in act.items for member in members(item.value)}
    for item in act.items:
        said = []
        is_list = item.slot in codec.lists or all(codec.knows(one) for one in unlisted([item], [item.slot]))
        for one in unlisted([item], [item.slot] if is_list and not codec.knows(item) else []):
            if codec.knows(one):
                said.append(one.value)
            elif value := _stand_in(codec, one, given.union(stand_ins)):
                said.append(value)
                stand_ins[value] = one
                if codec.evidence:
                    problems.append(f"{one.slot}={one.value} is unknown, and was worded as {value} would be")
            else:
                problems.append(Finding("missing", (one.slot, plain_value(one.value))))
        under = types.get(item.under, "")
        for value in [", ".join(said)] if said and item.slot in codec.lists else said:
            items.append(Item(item.slot, value, "" if under == first else under))
    nearest = replace(act, type="@".join(dict.fromkeys(types.values())), items=tuple(items))
    return Adapted(nearest, tuple(problems), tuple(stand_ins.items()))


def unsayable(codec: Codec, act: Act) -> list[str]:
    """The parts of the act that a sentence must do without, in words."""
    if not codec.checker:
        return codec.unseen(act)
    types = [f"the act type {name!r}" for name in act.type.split("@") if name not in codec.ontology.types]
    facts = [problem.fact for problem in adapted(codec, act).problems if isinstance(problem, Finding)]
    return types + [
        f"{slot}={value}" if slot in codec.slots else f"the slot {slot!r}" for slot, value in facts
    ]


def _stand_in(codec: Codec, item: Item, taken: Collection[str]) -> str | None:
    """Of the slot's values that can be spelt out, the one with the fewest other wordings."""
    assert codec.checker
    cues = codec.checker.cues
    wordings = Counter(cue.value for cue in cues.values() if cue.slot == item.slot)
    spelt = [
        v for v in wordings if not special_class(v) and cues.get(codec.phrase(v), ())[:2] == (item.slot, v)
    ]
    free = [] if special_class(item.value) else [value for value in spelt if value not in taken]
    return min(free, key=lambda value: (wordings[value], value), default=None)


def fits(codec: Codec, act: Act) -> bool:
    """Whether to try the act whole. A slot token could not tell which of two joined acts it stands in."""
    if "@" in act.type:
        owners = {(item.slot, item.under) for item in act.items if item.slot in codec.verbatim}
        if len(owners) > len({slot for slot, _ in owners}):
            return False
    return not codec.unseen(act) or (not act.items and "@" not in act.type)


def split(codec: Codec, act: Act, failing: Collection[Fact]) -> list[Act]:
    """Smaller acts that together say the same, or none. The `failing` facts get a part of their own."""
    first, *others = act.type.split("@")
    if others:
        held = {
            name: [Item(s, v) for s, v, under in act.items if (under or first) == name]
            for name in (first, *others)
        }
        return [replace(act, type=name, items=tuple(items)) for name, items in held.items()]
    listed = entries(act.items, codec.verbatim, lists=codec.lists)
    if head := next((entry.slot for entry in listed if entry.head), None):
        # A type that only ever compares cannot describe one thing.
        hosts = [name for name, subject in codec.subjects.items() if head in subject] + list(codec.subjects)
        host = act.type if act.type in codec.subjects or not hosts else hosts[0]
        return [
            replace(
                act, type=host, items=tuple(Item(e.slot, e.value) for e in listed if e.thing in (None, thing))
            )
            for thing in sorted({entry.thing for entry in listed if entry.thing is not None})
        ]
    counts = Counter(item.slot for item in act.items)
    subject = [
        item for item in act.items if item.slot in codec.subjects.get(first, ()) and counts[item.slot] == 1
    ]
    rest = [item for item in act.items if item not in subject]
    # The second part only adds to the first, so it takes the commonest type that has the same subject.
    alike = (name for name, slots in codec.subjects.items() if slots and slots == codec.subjects.get(first))
    halves = zip((first, next(alike, first)), _halves(codec, rest, failing), strict=False)
    return [replace(act, type=name, items=(*subject, *half)) for name, half in halves]


def keeps_sense(codec: Codec, act: Act, parts: Sequence[Act]) -> bool:
    """Whether the corpus supports this result of `split`. Joined acts and compared things stand alone."""
    evidence = codec.evidence
    if evidence is None or "@" in act.type:
        return True
    if any(entry.head for entry in entries(act.items, codec.verbatim, lists=codec.lists)):
        return evidence.is_fluent(act.type) or all(part.type == act.type for part in parts)
    shared = set.intersection(*({item.slot for item in part.items} for part in parts))
    counts = any((act.type, slot) in evidence.counted for slot in shared)
    values = (plain_value(item.value) for item in act.items)
    return evidence.is_fluent(act.type) and evidence.may_split(act.type, values) and not counts


def _halves(codec: Codec, items: list[Item], failing: Collection[Fact]) -> Sequence[list[Item]]:
    if len(items) == 1 and len(listed := unlisted(items, codec.lists)) > 1:
        halves = listed[: len(listed) // 2], listed[len(listed) // 2 :]
        return [[Item(items[0].slot, ", ".join(one.value for one in half))] for half in halves]
    slots, hard = [item.slot for item in items], {slot for slot, _ in failing}
    again = [slot in slots[:place] for place, slot in enumerate(slots)]
    for later in (
        again,
        [slot in hard for slot in slots],
        [2 * place >= len(slots) for place in range(len(slots))],
    ):
        if any(later) and not all(later):
            return [
                [item for item, late in zip(items, later, strict=True) if late == side]
                for side in (False, True)
            ]
    return []
