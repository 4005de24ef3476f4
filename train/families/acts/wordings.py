"""Takes the values out of a corpus's rows, and notes the rows that cannot be trusted with other values."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations

from rnnlg_cuda.families.acts.checker.reading import OPPOSITE, fold
from rnnlg_cuda.families.acts.support.evidence import neighbours_of
from rnnlg_cuda.families.acts.support.table import marks_of
from rnnlg_cuda.families.acts.support.wordings import Mark, Tokens, Wording, literal
from rnnlg_cuda.families.acts.text.agreement import is_one
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.entries import Entry
from rnnlg_cuda.families.acts.text.notation import Example
from rnnlg_cuda.families.acts.text.protocol import TYPE_TOKEN
from rnnlg_cuda.families.acts.text.verbatim import find_values, tidy

MOST_TWINS = 4  # equal values in one act that are told apart

Copied = dict[Mark, Entry]


def wordings_of(codec: Codec, examples: Sequence[Example], texts: Sequence[list[str]]) -> list[Wording]:
    """One for each example, given its delexicalised tokens."""
    shapes = {act: marks_of(codec, act) for act in {example.act for example in examples}}
    unnamed = TYPE_TOKEN if codec.style == "benchmark" else None
    copied = {
        act: {m: e for m, e in marks.items() if e.token not in (None, unnamed)}
        for act, marks in shapes.items()
    }
    twins = {act: _twins(marks) for act, marks in copied.items()}
    numbered = [_numbered(codec, e, tokens, copied[e.act]) for e, tokens in zip(examples, texts, strict=True)]
    seen = Counter[tuple[str, str]]()
    if any(twins.values()):
        for tokens in {
            one for one, example in zip(numbered, examples, strict=True) if not twins[example.act]
        }:
            seen.update(neighbours_of(list(map(fold, tokens))))

    wordings = []
    for example, tokens in zip(examples, numbered, strict=True):
        own, fixed = copied[example.act], set[Mark]()
        for group in twins[example.act]:
            told = _told_apart(tokens, [mark.token for mark in group], seen)
            tokens = told or tokens
            fixed.update(() if told else group)
        for mark, entry in own.items():
            # A second 2 may be another number, which must not change with the value.
            count = tokens.count(mark.token)
            if not count or (count > 1 and is_one(entry.value) is not None):
                fixed.add(mark)
        marks = (literal(entry) if mark in fixed else mark for mark, entry in shapes[example.act].items())
        wordings.append(Wording(example.act.type, frozenset(marks), tokens))
    return wordings


def _numbered(codec: Codec, example: Example, tokens: list[str], copied: Copied) -> Tokens:
    names = {entry.token: mark.token for mark, entry in copied.items()}
    if len(names) == len(copied):
        return tuple(names.get(token, token) for token in tokens)
    marks, places = list(copied), [at for at, token in enumerate(tokens) if token in names]
    if codec.style == "plain":
        spans = find_values(tidy(example.text), [entry.value for entry in copied.values()])
        found = {at: marks[index].token for at, (_, _, index) in zip(places, spans, strict=True)}
    else:
        owners = {(entry.token, entry.value): mark.token for mark, entry in copied.items()}
        values = codec.values(example.act, tokens)
        found = {at: owners[tokens[at], values[at]] for at in places}
    return tuple(found.get(at, token) for at, token in enumerate(tokens))


def _twins(copied: Copied) -> list[list[Mark]]:
    """The groups of slots that have one value, as in "2 nights for 2 guests"."""
    groups: dict[str, list[Mark]] = defaultdict(list)
    for mark, entry in copied.items():
        groups[entry.value.lower()].append(mark)
    return [group for group in groups.values() if len({mark.slot for mark in group}) > 1]


def _told_apart(tokens: Tokens, names: list[str], seen: Counter[tuple[str, str]]) -> Tokens | None:
    """With each twin beside the words that it has in other rows, if these decide it."""
    if len(names) > MOST_TWINS:
        return None
    scored = {}
    for order in permutations(names):
        swap = dict(zip(names, order, strict=True))
        swapped = tuple(swap.get(token, token) for token in tokens)
        scored[swapped] = sum(pair in seen for pair in neighbours_of(list(map(fold, swapped))))
    best = [one for one, score in scored.items() if score == max(scored.values())]
    return best[0] if len(best) == 1 else None


def contradictory(wordings: Sequence[Wording]) -> set[Wording]:
    """Those that the corpus gives for a yes, and also for its no. One of the rows is a slip."""
    known = set(wordings)
    return {
        wording
        for wording in known
        for mark in wording.marks
        if mark.value_class in OPPOSITE
        and wording._replace(marks=wording.marks ^ {mark, Mark(mark.slot, OPPOSITE[mark.value_class])})
        in known
    }
