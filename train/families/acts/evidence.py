"""Gathers from a corpus what decides whether a sentence is supported."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from rnnlg_cuda.families.acts.checker.reading import ANY, COPIED, OPPOSITE, Checker, Fact, fold
from rnnlg_cuda.families.acts.checker.verdict import findings
from rnnlg_cuda.families.acts.support.evidence import Evidence, neighbours_of, opening_of, runs_of
from rnnlg_cuda.families.acts.support.table import marks_of
from rnnlg_cuda.families.acts.support.wordings import ONE, Wording
from rnnlg_cuda.families.acts.text.agreement import is_one
from rnnlg_cuda.families.acts.text.codec import TYPE_SLOT, Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.families.acts.text.notation import ASKED, Act, Example, Item
from train.families.acts.checker.learning import Labelled
from train.families.acts.division import counted_slots, indivisible_types
from train.families.acts.wordings import contradictory, wordings_of

# A model is trusted with new sentences if the corpus has so many distinct ones, the type so many, and at most
# this share of their runs of three words occurs only once.
FLUENT_CORPUS, FLUENT_TYPE, NOVEL_SHARE = 300, 10, 0.4
PRECISION = 0.9  # of a sign's sentences have its fact
MOST_SIGNS, MOST_ROWS = 100, 10_000
TYPICAL_SHARE = 0.95  # of a type's sentences hold one of its signs, before one is demanded


def corrects(codec: Codec, examples: Sequence[Example]) -> bool:
    """Whether these are a few rows that are added to what a run has learnt."""
    return codec.evidence is not None and codec.style == "plain" and len(examples) < FLUENT_CORPUS


def rehearsed(codec: Codec, examples: Sequence[Example]) -> tuple[list[Meaning], list[list[int]]]:
    """The run's wordings of other shapes than these, to train on too, or the model would forget them."""
    assert codec.evidence
    own = {(example.act.type, frozenset(marks_of(codec, example.act))) for example in examples}
    meanings, sentences = [], []
    for wording in codec.evidence.wordings:
        values = (
            (m, ("1" if m.form == ONE else "x") if m.copied else m.value_class) for m in sorted(wording.marks)
        )
        act = Act(wording.type, tuple(Item(mark.slot, value) for mark, value in values), "")
        if wording.shape not in own and (marks := marks_of(codec, act)).keys() == wording.marks:
            tokens = {mark.token: entry.token for mark, entry in marks.items() if entry.token}
            meanings.append(codec.meaning(act, strict=False))
            sentences.append([codec.vocabulary.lookup(tokens.get(token, token)) for token in wording.tokens])
    return meanings, sentences


def with_evidence(codec: Codec, examples: Sequence[Example]) -> Codec:
    """What the codec has from another corpus stays, but for the shapes that this one words anew."""
    earlier = codec.evidence or Evidence()
    texts = list(map(codec.delexicalise, examples))
    facts = {act: [claim.fact for claim in codec.claims(act)] for act in {e.act for e in examples}}
    rows = [Labelled(list(map(fold, t)), facts[e.act]) for e, t in zip(examples, texts, strict=True)]
    types = [example.act.type.split("@") for example in examples]
    fluent = Evidence(fluent=earlier.fluent | _fluent_types(rows, types))

    correcting = corrects(codec, examples)
    own = _kept(
        codec, examples, rows, wordings_of(codec, examples, texts), Evidence() if correcting else fluent
    )
    shapes = {wording.shape for wording in own}
    older = [wording for wording in earlier.wordings if wording.shape not in shapes]
    binding = sum(wording.shape not in shapes for wording in earlier.wordings[: earlier.corrections])
    wordings, known = own + older, {wording.type for wording in older}
    evidence = replace(
        earlier,
        fluent=fluent.fluent,
        corrections=len(own) + binding if correcting else 0,
        lines=tuple(wording.to_json() for wording in wordings),
        indivisible=indivisible_types(wordings),
        counted=earlier.counted | {pair for pair in counted_slots(examples) if pair[0] not in known},
        capitalised=earlier.capitalised.union(*map(_capitalised, examples)),
        numeric=earlier.numeric
        | {s for act in facts for s, value, _ in act.items if is_one(value) is not None},
    )
    if fluent.fluent and not correcting:
        openings = {
            (name, opening_of(row.words)) for row, names in zip(rows, types, strict=True) for name in names
        }
        signs = _signs(codec, rows, types, fluent.fluent)
        evidence = replace(
            evidence,
            neighbours=earlier.neighbours.union(*(neighbours_of(row.words) for row in rows)),
            openings=earlier.openings | openings,
            signs=earlier.signs | signs,
        )
    return replace(codec, evidence=evidence)


def _capitalised(example: Example) -> set[str]:
    items = (item for item in example.act.items if item.value[0].islower())
    return {slot for slot, value, _ in items if example.text.startswith(value[0].upper() + value[1:])}


def _fluent_types(rows: Sequence[Labelled], types: Sequence[list[str]]) -> frozenset[str]:
    distinct = {(tuple(row.words), name) for row, names in zip(rows, types, strict=True) for name in names}
    texts = {words for words, _ in distinct}
    triples = Counter(triple for words in texts for triple in zip(words, words[1:], words[2:], strict=False))
    novel = sum(count == 1 for count in triples.values())
    if len(texts) < FLUENT_CORPUS or novel > NOVEL_SHARE * triples.total():
        return frozenset()
    return frozenset(name for name, n in Counter(name for _, name in distinct).items() if n >= FLUENT_TYPE)


def _kept(
    codec: Codec,
    examples: Sequence[Example],
    rows: Sequence[Labelled],
    wordings: Sequence[Wording],
    fluent: Evidence,
) -> list[Wording]:
    """For each shape, the commonest first. In a large corpus people omit and add facts, so there only one is
    kept, which must hold each value and pass the checker."""
    assert codec.checker
    counts, slips = Counter(wordings), contradictory(wordings)
    places = {wording: place for place, wording in enumerate(wordings)}
    kept: dict[object, list[Wording]] = defaultdict(list)
    for wording in sorted(counts, key=lambda one: (-counts[one], len(one.tokens), one.to_json())):
        if wording in slips:
            continue
        if fluent.is_fluent(wording.type):
            if kept[wording.shape] or any(mark.literal for mark in wording.marks):
                continue
            act, words = examples[places[wording]].act, rows[places[wording]].words
            claims, compared = codec.claims(act), codec.meaning(act, strict=False).comparison
            # The checker may misread a fact that it has seen too seldom to learn.
            unlearnt = {
                slot
                for (slot, value), _ in claims
                if value != COPIED and (slot, value) not in codec.checker.required
            }
            found = findings(codec.checker, claims, words, compared)
            if any(one.kind != "unchecked" and one.fact[0] not in unlearnt for one in found):
                continue
        kept[wording.shape].append(wording)
    return [wording for group in kept.values() for wording in group]


def _confirms(checker: Checker, fact: Fact) -> bool:
    """Whether the checker demands the fact, and tells it from its opposite."""
    slot, value = fact
    if value in OPPOSITE:
        told = any(cue.slot == slot and cue.value != ANY for cue in checker.cues.values())
        return told and {fact, (slot, OPPOSITE[value])} <= checker.required
    return checker.demanded([fact]) == [fact]


def _is_sign(inside: int, rows: int, outside: int, other_rows: int) -> bool:
    """Whether a run of words keeps to a fact's rows. If nearly all rows have the fact, any run seems to, so
    it must also be too common in them to have missed the others by chance."""
    expected = inside / rows * other_rows
    by_chance = (1 - inside / rows) ** other_rows
    return inside >= PRECISION * (inside + outside) and outside <= expected / 5 and by_chance < 1 - PRECISION


def _signs(
    codec: Codec, rows: Sequence[Labelled], types: Sequence[list[str]], fluent: Collection[str]
) -> dict[Fact, frozenset[str]]:
    assert codec.checker
    labels = [
        {*row.facts, *((TYPE_SLOT, name) for name in names)} for row, names in zip(rows, types, strict=True)
    ]
    uses = Counter(fact for own in labels for fact in own if fact[1] != COPIED)
    wanted = {fact for fact in uses if fact[0] != TYPE_SLOT and not _confirms(codec.checker, fact)}
    wanted |= {(TYPE_SLOT, name) for name in fluent if 0 < uses[TYPE_SLOT, name] < len(rows)}
    if not wanted:
        return {}
    # A sample serves for common facts, and every row of a rare one counts.
    step, sizes = 1 + len(rows) // MOST_ROWS, Counter[str]()
    by_type, holders = defaultdict[str, Counter[str]](Counter), defaultdict[Fact, list[set[str]]](list)
    kinds = defaultdict[Fact, set[str]](set)
    for place, (row, own, names) in enumerate(zip(rows, labels, types, strict=True)):
        if place % step == 0 or any(uses[fact] < MOST_SIGNS for fact in own & wanted):
            sizes[names[0]] += 1
            by_type[names[0]].update(runs := runs_of(row.words))
            for fact in own & wanted:
                holders[fact].append(runs)
                kinds[fact].add(names[0])

    signs = {}
    for fact in sorted(holders):
        counts, size = Counter(run for runs in holders[fact] for run in runs), len(holders[fact])
        # "Area" tells one question from another, though any statement may have it too.
        own_types = fact[0] != TYPE_SLOT and sum(map(sizes.__getitem__, kinds[fact])) >= size + FLUENT_TYPE
        rivals = kinds[fact] if own_types else set(sizes)
        others, least = sum(map(sizes.__getitem__, rivals)) - size, 1 + (size > 2 * FLUENT_TYPE)
        sure = [
            run
            for run, n in counts.items()
            if n >= least and _is_sign(n, size, sum(by_type[name][run] for name in rivals) - n, others)
        ]
        # Two questions may share wordings, but one that names its slot asks for that.
        chosen = {fact[0]} if fact[1] == ASKED and counts[fact[0]] else set()
        for run in sorted(sure, key=lambda run: (-counts[run], len(run), run)):
            if len(chosen) < MOST_SIGNS and chosen.isdisjoint(runs_of(run.split(" "))):
                chosen.add(run)
        covered = sum(not chosen.isdisjoint(runs) for runs in holders[fact])
        if fact[0] != TYPE_SLOT or covered >= TYPICAL_SHARE * len(holders[fact]):
            signs[fact] = frozenset(chosen)
    return signs
