"""A small change that makes a wording say another act."""

from typing import NamedTuple

from rnnlg_cuda.families.acts.support.wordings import Mark, Tokens, Wording

# What a change costs, by how much it assumes. A further sentence costs 1.
SURE, LIKELY, POSSIBLE = 0.5, 1.5, 2.0

Marks = frozenset[Mark]


class Edit(NamedTuple):
    """`tokens` take the place of those from `start` to `end`."""

    start: int
    end: int
    tokens: Tokens
    lost: Marks
    gained: Marks
    cost: float

    def applied(self, wording: Wording) -> Wording:
        tokens = wording.tokens[: self.start] + self.tokens + wording.tokens[self.end :]
        return Wording(wording.type, wording.marks - self.lost | self.gained, tokens)


def marks_in(wording: Wording, start: int, end: int) -> Marks:
    return frozenset(m for m in wording.marks if m.copied and m.token in wording.tokens[start:end])


def is_free(tokens: Tokens, *places: int) -> bool:
    """Whether a space, or a closing mark, parts the tokens at each place."""
    padded = [*tokens, ""]
    return not any(padded[at].startswith("##") or padded[at - 1].endswith("@@") for at in places)
