"""The corpus's own sentences for an act, with the act's values in them."""

from collections.abc import Sequence
from functools import cached_property

from rnnlg_cuda.families.acts.support.composing import Composer, Piece, fitting_parts
from rnnlg_cuda.families.acts.support.evidence import Evidence
from rnnlg_cuda.families.acts.support.grammar import STOPS, Grammar
from rnnlg_cuda.families.acts.support.wordings import ONE, Mark, Wording, by_type, is_value, literal, slot_of
from rnnlg_cuda.families.acts.text.agreement import is_one
from rnnlg_cuda.families.acts.text.codec import Codec, undoubled
from rnnlg_cuda.families.acts.text.entries import Entry, entries
from rnnlg_cuda.families.acts.text.notation import Act
from rnnlg_cuda.families.acts.text.ontology import slot_token

GRAMMAR_FROM_FLUENT = 200  # wordings of fluent types that add to what the other types show of the language

Filled = tuple[list[str], dict[int, str]]  # a model's tokens, and the value at each slot token's place


def marks_of(codec: Codec, act: Act) -> dict[Mark, Entry]:
    """The act's shape. In joined acts, each item's mark tells whose it is."""
    joined = "@" in act.type
    listed = entries(act.items, codec.verbatim, lists=codec.lists) if joined else codec.entries(act)
    marks = {}
    for entry in listed:
        one = entry.token and codec.style == "plain"
        one = one and codec.agreement.spelt.get(entry.value.lower(), is_one(entry.value))
        marks[Mark(entry.slot, entry.value_class, ONE if one else "")] = entry
    return marks


class Table:
    def __init__(self, codec: Codec, evidence: Evidence) -> None:
        self._codec, self._evidence = codec, evidence

    def own(self, act: Act) -> list[Wording]:
        """The wordings of just this shape. Those that were written for its very values prevail."""
        marks = marks_of(self._codec, act)
        literals = {literal(entry): mark for mark, entry in marks.items()}
        written = [
            wording
            for wording in self._with_literals.get(act.type, ())
            if {literals.get(mark, mark) for mark in wording.marks} == marks.keys()
        ]
        if written or self._paraphrased.intersection(literals):
            return written
        return self._by_shape.get((act.type, frozenset(marks)), [])

    def is_corrected(self, act: Act) -> bool:
        return bool(self._corrected) and (act.type, frozenset(marks_of(self._codec, act))) in self._corrected

    @cached_property
    def _corrected(self) -> set[tuple[str, frozenset[Mark]]]:
        return {Wording.from_json(line).shape for line in self._evidence.lines[: self._evidence.corrections]}

    def composed(self, act: Act) -> list[Piece]:
        """For a shape that the table lacks. A large corpus's sentences are too varied to edit safely."""
        marks = marks_of(self._codec, act)
        # A value that some row words in its own way, as "a" for 1, may serve in that way too.
        for literals in self._paraphrased, self._literals:
            wanted = frozenset(literal(e) if literal(e) in literals else mark for mark, e in marks.items())
            if self._evidence.is_fluent(act.type):
                return fitting_parts(self._by_type.get(act.type, []), act.type, wanted, self._evidence)
            if (pieces := self._composer.compose(act.type, wanted)) or not self._literals:
                break
        return pieces

    def filled(self, act: Act, wording: Wording) -> Filled:
        values = {
            mark.token: entry.value for mark, entry in marks_of(self._codec, act).items() if mark.copied
        }
        tokens = [slot_token(slot_of(token)) if is_value(token) else token for token in wording.tokens]
        given = {at: values[token] for at, token in enumerate(wording.tokens) if is_value(token)}
        for at, value in given.items():
            opens = at == 0 or tokens[at - 1] in STOPS
            if (
                opens
                and slot_of(wording.tokens[at]) in self._evidence.capitalised
                and value.split()[0].islower()
            ):
                given[at] = value[0].upper() + value[1:]
        return undoubled(tokens, given)

    def sentences(self, wording: Wording) -> list[Wording]:
        spans = self._grammar.sentences(wording.tokens)
        return [wording._replace(tokens=wording.tokens[start:end]) for start, end in spans]

    @cached_property
    def _by_type(self) -> dict[str, list[Wording]]:
        return by_type(self._evidence.wordings)

    @cached_property
    def _by_shape(self) -> dict[tuple[str, frozenset[Mark]], list[Wording]]:
        groups: dict[tuple[str, frozenset[Mark]], list[Wording]] = {}
        for wording in self._evidence.wordings:
            groups.setdefault(wording.shape, []).append(wording)
        return groups

    @cached_property
    def _with_literals(self) -> dict[str, list[Wording]]:
        return by_type(one for one in self._evidence.wordings if any(mark.literal for mark in one.marks))

    @cached_property
    def _literals(self) -> set[Mark]:
        return {mark for wording in self._evidence.wordings for mark in wording.marks if mark.literal}

    @cached_property
    def _paraphrased(self) -> set[Mark]:
        """Values such as `in_transit`, which are names for a program, and not words to be copied."""
        return {mark for mark in self._literals if "_" in mark.form}

    @cached_property
    def _examples(self) -> Sequence[Wording]:
        wordings, is_fluent = self._evidence.wordings, self._evidence.is_fluent
        fluent = [wording for wording in wordings if is_fluent(wording.type)]
        few = fluent[:: 1 + len(fluent) // GRAMMAR_FROM_FLUENT]
        return [wording for wording in wordings if not is_fluent(wording.type)] + few

    @cached_property
    def _grammar(self) -> Grammar:
        return Grammar(self._examples)

    @cached_property
    def _composer(self) -> Composer:
        return Composer(self._examples, self._evidence)


def table_of(codec: Codec) -> Table:
    """Kept on the codec, as a cached property would be, if the codec could import this module."""
    assert codec.evidence
    if "table" not in vars(codec):
        vars(codec)["table"] = Table(codec, codec.evidence)
    return vars(codec)["table"]
