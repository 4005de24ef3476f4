"""Figures for a task-oriented system. Replies are judged by their text, as the corpus's own are."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnlg_cuda.families.ndm.codec import ANOTHER, NAME, Domain, token_of
from rnnlg_cuda.families.ndm.database import DONTCARE, has
from rnnlg_cuda.families.ndm.situation import Situation
from train.families.ndm.corpus import Dialogue
from train.scoring.texts import bleu, diversity

LABELS = {
    "tracker_percent": ("beliefs right", "{:.1f}%"),
    "request_percent": ("requests right", "{:.1f}%"),
    "match_percent": ("match", "{:.1f}%"),
    "success_percent": ("success", "{:.1f}%"),
    "corpus_success_percent": ("corpus's success", "{:.1f}%"),
}


class Reply(NamedTuple):
    texts: list[str]  # best first
    situation: Situation


def outcome(domain: Domain, dialogue: Dialogue, replies: Sequence[str]) -> tuple[bool, bool]:
    """Whether a finished dialogue's last named entity meets the goal, and whether its details came too."""
    pieces = [piece for text in replies for piece in domain.pieces(text) if piece.value]
    last = [piece.value for piece in pieces if piece.slot == NAME][-1:]
    goal = {slot: value for slot, value in dialogue.constraints.items() if value != DONTCARE}
    rows = [row for row in domain.rows if [row[NAME]] == last]
    match = dialogue.finished and any(all(has(row.get(s, ""), v) for s, v in goal.items()) for row in rows)
    needed = set(dialogue.requests) & set(domain.details)
    return match, match and needed <= {piece.slot for piece in pieces}


def foreign_details(domain: Domain, reply: Reply) -> int:
    """The names, numbers and addresses in a reply that are not those of the row in hand."""
    own = {p.value for value in reply.situation.values().values() for p in domain.pieces(value)}
    return sum(
        p.slot in domain.details and p.value not in own for p in domain.pieces(reply.texts[0]) if p.value
    )


def dialogue_figures(
    domain: Domain, dialogues: Sequence[Dialogue], replies: Sequence[Sequence[Reply]]
) -> dict[str, float]:
    pairs = list(zip(dialogues, replies, strict=True))
    turns = [
        (turn, reply) for dialogue, own in pairs for turn, reply in zip(dialogue.turns, own, strict=True)
    ]
    ours = [outcome(domain, dialogue, [reply.texts[0] for reply in own]) for dialogue, own in pairs]
    theirs = [outcome(domain, dialogue, [turn.system for turn in dialogue.turns]) for dialogue in dialogues]
    believed = []
    for dialogue, own in pairs:
        true: dict[str, str] = {}
        for turn, reply in zip(dialogue.turns, own, strict=True):
            true = true | {slot: value for slot, value in turn.informed.items() if slot in domain.informable}
            believed.append(reply.situation.wanted == true)

    def delexicalised(text: str) -> str:
        return " ".join(token_of(piece).strip() for piece in domain.pieces(text))

    def percent(flags: Sequence[bool]) -> float:
        return 100 * sum(flags) / len(flags)

    said = [reply.texts[0] for _, reply in turns]
    asked = [
        set(turn.requested) & set(domain.requestable) == r.situation.requested - {ANOTHER}
        for turn, r in turns
    ]
    plain = list(map(delexicalised, said)), [delexicalised(turn.system) for turn, _ in turns]
    framed = [[f"</s> {text} </s>" for text in texts] for texts in plain]
    return {
        "tracker_percent": percent(believed),
        "request_percent": percent(asked),
        "match_percent": percent([match for match, _ in ours]),
        "success_percent": percent([success for _, success in ours]),
        "corpus_match_percent": percent([match for match, _ in theirs]),
        "corpus_success_percent": percent([success for _, success in theirs]),
        "bleu": bleu(*plain, "none"),
        "bleu_with_boundaries": bleu(framed[0], framed[1], "none"),  # as NNDIAL's own scorer counts
        "foreign_details": sum(foreign_details(domain, reply) for _, reply in turns),
    } | diversity(said)
