"""Compares what a sentence states with what its act claims."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rnnlg_cuda.families.acts.checker.reading import ANY, COPIED, OPPOSITE, Checker, Fact
from rnnlg_cuda.families.acts.text import comparison
from rnnlg_cuda.families.acts.text.meaning import Claim, Comparison

Kind = Literal["missing", "wrong", "added", "repeated", "unchecked", "unsupported"]


class Finding(NamedTuple):
    kind: Kind
    fact: Fact

    def __str__(self) -> str:
        slot, value = self.fact
        return f"{self.kind}: {slot}" + ("" if value in (ANY, COPIED) else f"={value}")


def findings(
    checker: Checker, claims: Sequence[Claim], words: Sequence[str], compared: Comparison | None = None
) -> list[Finding]:
    """A claim is `unchecked` if the sentence may well state it, in a way that the checker cannot confirm."""
    topics = comparison.topics(words, compared.heads) if compared else []
    unsaid, surplus, found = [claim for claim in claims if claim.fact[1] != COPIED], [], []
    for fact, _, end in checker.read(words):
        matching = [claim for claim in unsaid if checker.states(fact, claim.fact)]
        if not matching:
            surplus.append(fact)
            continue
        here = topics[end - 1] if topics else None
        claim = next((claim for claim in matching if claim.thing == here), matching[0])
        unsaid.remove(claim)
        # Only where the things differ does it matter whose a fact is.
        differ = any(other.fact[0] == fact[0] and other.fact != claim.fact for other in claims)
        if differ and None not in (here, claim.thing) and claim.thing != here:
            found.append(Finding("wrong", claim.fact))
        elif fact[1] == ANY and claim.fact[1] in OPPOSITE:
            found.append(Finding("unchecked", claim.fact))

    for fact in dict.fromkeys(surplus):
        same_slot = [claim for claim in claims if claim.fact[0] == fact[0]]
        if any(checker.allows(fact, claim.fact) for claim in same_slot):
            continue
        if any(checker.states(fact, claim.fact) for claim in same_slot):
            found.append(Finding("repeated", fact))
        elif instead := next((claim for claim in unsaid if claim in same_slot), None):
            unsaid.remove(instead)
            found.append(Finding("wrong", instead.fact))
        else:
            found.append(Finding("added", fact))
    demanded = checker.demanded([claim.fact for claim in claims]) if unsaid else []
    return found + [Finding("missing" if fact in demanded else "unchecked", fact) for fact, _ in unsaid]
