"""What a run will say and what it will refuse: of combinations that it has not seen, and of its own rows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.ranking import COMPOSED, faults
from rnnlg_cuda.families.acts.support.composing import Composer
from rnnlg_cuda.families.acts.support.evidence import Evidence
from rnnlg_cuda.families.acts.support.table import marks_of, table_of
from rnnlg_cuda.families.acts.support.wordings import Mark
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Act, Example
from rnnlg_cuda.families.acts.writing import Sentence
from train.families.acts.wordings import contradictory, wordings_of

OUTCOMES = SAID, IN_PARTS, REFUSED = "said", "in_parts", "refused"
MOST_WORK = 8000  # combinations held out, times the wordings that are read again for each
SHOWN = 10  # rows

Combination = tuple[str, frozenset[tuple[str, str]]]


def _combination(name: str, marks: Iterable[Mark]) -> Combination:
    return name, frozenset(mark[:2] for mark in marks)


def _counted(outcomes: Iterable[str]) -> dict[str, int]:
    counts = Counter(outcomes)
    return {outcome: counts[outcome] for outcome in OUTCOMES}


def of_outputs(codec: Codec, train: Sequence[Example], best: dict[Act, Sentence]) -> dict[str, float]:
    """The share of these acts that is refused, and what becomes of each combination that training lacked."""
    outcomes = {
        act: REFUSED if faults(one.problems) else IN_PARTS if COMPOSED in one.problems else SAID
        for act, one in best.items()
    }
    known = {_combination(act.type, marks_of(codec, act)) for act in {example.act for example in train}}
    combinations = {_combination(act.type, marks_of(codec, act)): one for act, one in outcomes.items()}
    new = _counted(one for key, one in combinations.items() if key not in known)
    refused = _counted(outcomes.values())[REFUSED] / max(1, len(outcomes))
    return {"refused_percent": 100 * refused} | {f"new_{outcome}": count for outcome, count in new.items()}


def leaving_each_out(evidence: Evidence) -> dict[str, int]:
    """A small table's test rows seldom hold a new combination, so each of its own is held out in turn.
    What such a table supports does not depend on the network, which therefore need not be trained again."""
    wordings = [wording for wording in evidence.wordings if "@" not in wording.type]
    shapes = {_combination(*wording.shape): wording for wording in wordings if wording.marks}
    outcomes = []
    for key, held in list(shapes.items())[:: 1 + len(shapes) * len(wordings) // MOST_WORK]:
        others = [wording for wording in wordings if _combination(*wording.shape) != key]
        pieces = Composer(others, evidence).compose(*held.shape)
        outcomes.append(IN_PARTS if len(pieces) > 1 else SAID if pieces else REFUSED)
    return _counted(outcomes)


def rows_not_said(system: Neural[Codec, ActDecoding], examples: Sequence[Example]) -> list[str]:
    """Each act of the corpus that is refused, or whose sentence cannot serve for other values, and why."""
    codec, table = system.codec, table_of(system.codec)
    assert codec.evidence
    rows = [example for example in examples if not codec.evidence.is_fluent(example.act.type)]
    wordings = wordings_of(codec, rows, list(map(codec.delexicalise, rows)))
    slips, causes = contradictory(wordings), dict[Act, str]()
    for example, wording in zip(rows, wordings, strict=True):
        if wording in slips:
            causes[example.act] = "another row has the same sentence for the opposite answer"
        elif slots := sorted({mark.slot for mark in wording.marks if mark.literal}):
            causes[example.act] = f"its sentence serves for no other value of {' or '.join(slots)}"
    lacking = [
        act for act in dict.fromkeys(e.act for e in examples) if act not in causes and not table.own(act)
    ]
    for act, (best,) in zip(lacking, system.candidates(lacking, 1), strict=True):
        if system.refusal(act, best):
            causes[act] = "it is refused: " + "; ".join(system.family.faults(codec, best))
    return [f"{' '.join(act.source.split())}: {cause}" for act, cause in causes.items()]


def described(combinations: dict[str, int], rows: Sequence[str]) -> list[str]:
    if total := sum(combinations.values()):
        said, in_parts, refused = (f"{combinations[outcome] / total:.0%}" for outcome in OUTCOMES)
        lines = [
            f"Of {total:,} held-out combinations: {said} said, {in_parts} said in parts, {refused} refused."
        ]
    else:
        lines = ["No combination of slots was held out, so nothing is known of new ones."]
    if not rows:
        return [*lines, "Every row of the corpus is said."]
    more = [f"  and {len(rows) - SHOWN:,} more, in metrics.json"] * (len(rows) > SHOWN)
    return [*lines, f"Rows to look at ({len(rows):,}):", *(f"  {row}" for row in rows[:SHOWN]), *more]
