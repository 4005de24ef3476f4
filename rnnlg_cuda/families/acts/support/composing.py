"""Says an act with a corpus's own sentences: whole if it can, or else changed a little, or in parts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from rnnlg_cuda.families.acts.checker.reading import OPPOSITE, fold
from rnnlg_cuda.families.acts.support.editor import Editor
from rnnlg_cuda.families.acts.support.edits import LIKELY, POSSIBLE, SURE, Edit, Marks
from rnnlg_cuda.families.acts.support.evidence import Evidence
from rnnlg_cuda.families.acts.support.grammar import is_word
from rnnlg_cuda.families.acts.support.lending import Loan, loans
from rnnlg_cuda.families.acts.support.wordings import ONE, Wording, by_type

MOST_EDITS = 2  # to one wording
MOST_PARTS = 4
MOST_SOURCES, MOST_SURPLUS = 10, 3  # the wordings nearest to an act are edited, if they say so little more
MOST_PIECES = 40  # the cheapest, from which parts are chosen
# What is paid for a further part, a fact said again, a part with no link, another type's part, and a word.
PART, REPEAT, APART, BORROWED, WORD = 1.0, 0.3, 1.0, 1.0, 0.01


class Piece(NamedTuple):
    wording: Wording
    cost: float = 0.0
    edited: bool = False
    leads: bool = True
    """Whether it can come first, and so says the act's type."""

    def edited_by(self, edit: Edit) -> "Piece":
        return Piece(edit.applied(self.wording), self.cost + edit.cost, True, self.leads)


def fitting_parts(wordings: Sequence[Wording], name: str, wanted: Marks, evidence: Evidence) -> list[Piece]:
    """From these wordings as they stand."""
    pieces = (Piece(wording) for wording in wordings if _fits(wording.marks, wanted))
    return _ordered(min(_covers(name, wanted, pieces, evidence), key=_cost, default=[]))


class Composer:
    def __init__(self, wordings: Sequence[Wording], evidence: Evidence) -> None:
        self._by_type, self._editor, self._evidence = (
            by_type(wordings),
            Editor(wordings, evidence.numeric),
            evidence,
        )

    def compose(self, name: str, wanted: Marks) -> list[Piece]:
        """The cheapest pieces that together say just the wanted marks, or none."""
        plain = self._cheapest(name, wanted, 0)
        # Two edits cost more than parts that need none.
        return _ordered(self._cheapest(name, wanted, 1 if plain else MOST_EDITS) or plain)

    def _cheapest(self, name: str, wanted: Marks, edits: int) -> list[Piece]:
        covers = _covers(name, wanted, self._pieces(name, wanted, edits), self._evidence)
        return next(filter(self._agree, sorted(covers, key=_cost)), [])

    def _pieces(self, name: str, wanted: Marks, edits: int) -> Iterator[Piece]:
        own = self._by_type.get(name, [])
        near = [wording for wording in own if len(wording.marks - wanted) <= MOST_SURPLUS]
        for rank, wording in enumerate(sorted(near, key=lambda one: len(one.marks ^ wanted))):
            yield from self._variants(Piece(wording), wanted, edits if rank < MOST_SOURCES else 0)
        for wording in own:
            for later in self._editor.afterthoughts(wording) if wording.marks & wanted else ():
                # After an answer it may say "either" or "but", and so needs a like one before it again.
                if _answers(wording.marks - later.marks) <= _answers(wanted - later.marks):
                    yield from self._variants(Piece(later, leads=False), wanted, 0)
        slots = {slot for wording in own for slot in wording.slots}
        for loan in self._loans:
            if _fits(loan.wording.marks, wanted) and loan.serves(name, slots):
                yield Piece(loan.wording, BORROWED, leads=False)

    def _variants(self, piece: Piece, wanted: Marks, edits: int, changes: bool = True) -> Iterator[Piece]:
        wording = piece.wording
        fits = _fits(wording.marks, wanted)
        # Much changing is worth its risk only where it makes parts needless.
        if fits and piece.cost <= POSSIBLE + LIKELY * (wording.marks == wanted):
            yield piece
        if not edits or wording.marks == wanted:
            return
        for edit in self._editor.changes(wording, wanted) if changes else ():
            if (changed := piece.edited_by(edit)).cost <= POSSIBLE + LIKELY:
                yield from self._variants(changed, wanted, edits - (edit.cost > SURE))
        for edit in self._editor.additions(wording, wanted) if fits else ():
            yield from self._variants(piece.edited_by(edit), wanted, edits - 1, changes=False)

    @cached_property
    def _loans(self) -> list[Loan]:
        return list(loans(self._editor.grammar.wordings, self._evidence.indivisible))

    def _agree(self, pieces: list[Piece]) -> bool:
        """Whether no part speaks of one thing where another has counted several."""
        after = self._editor.grammar.after_number
        for piece in pieces:
            for mark in piece.wording.marks:
                if mark.copied and not mark.form:
                    singular = after.get(mark._replace(form=ONE), set()) - after.get(mark, set())
                    others = (other.wording.tokens for other in pieces if other is not piece)
                    if any(is_word(word) and word in singular for one in others for word in map(fold, one)):
                        return False
        return True


def _answers(marks: Marks) -> set[str]:
    return {mark.value_class for mark in marks if mark.value_class in OPPOSITE}


def _fits(said: Marks, wanted: Marks) -> bool:
    """Whether it says nothing unwanted, and all values of any slot that it says."""
    return said <= wanted and {mark.slot for mark in said}.isdisjoint(mark.slot for mark in wanted - said)


def _covers(name: str, wanted: Marks, pieces: Iterable[Piece], evidence: Evidence) -> Iterator[list[Piece]]:
    """Each way to say all the marks, with a piece that can lead."""
    best: dict[tuple[Marks, bool], Piece] = {}
    for piece in sorted(pieces, key=lambda piece: (piece.cost, -len(piece.wording.marks))):
        if piece.wording.marks and len(best) < MOST_PIECES:
            best.setdefault((piece.wording.marks, piece.leads), piece)
    # In a comparison, a part could not show whose its facts are.
    repeated = Counter(mark.slot for mark in wanted)
    compares = sum(count > 1 for count in repeated.values()) > 1
    most = (
        1 if compares or not evidence.may_split(name, (mark.value_class for mark in wanted)) else MOST_PARTS
    )

    def extended(chosen: list[Piece], said: Marks) -> Iterator[list[Piece]]:
        if said == wanted:
            if any(piece.leads for piece in chosen):
                yield chosen
        elif len(chosen) < most:
            first = min(wanted - said)
            for piece in best.values():
                marks = piece.wording.marks
                if first in marks and not any((name, mark.slot) in evidence.counted for mark in marks & said):
                    yield from extended([*chosen, piece], said | marks)

    return extended([], frozenset())


def _cost(pieces: list[Piece]) -> float:
    marks = [mark for piece in pieces for mark in piece.wording.marks]
    repeats = len(marks) - len(set(marks))
    # Parts that share no value may seem to speak of different things.
    values = [{mark for mark in piece.wording.marks if mark.copied} for piece in pieces]
    apart = sum(bool(own) and all(marks.count(mark) == 1 for mark in own) for own in values) - 1
    words = sum(len(piece.wording.tokens) for piece in pieces)
    own = sum(piece.cost for piece in pieces)
    return own + PART * (len(pieces) - 1) + REPEAT * repeats + APART * max(0, apart) + WORD * words


def _ordered(pieces: list[Piece]) -> list[Piece]:
    """What names most values comes first, so that "it" in a later part has something to refer to."""

    def place(piece: Piece) -> tuple[bool, int, bool]:
        greets = "," in piece.wording.tokens[:3]  # as "Done," does
        return not piece.leads, -sum(mark.copied for mark in piece.wording.marks), not greets

    return sorted(pieces, key=place)
