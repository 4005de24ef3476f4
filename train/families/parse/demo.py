"""Demo trees, from a small grammar."""

import random

from train.readers.demos import ANIMALS, DEEDS, KINDS, THINGS


def trees() -> list[str]:
    """`of` attaches to the noun before it, and the other prepositions to the verb."""
    rng = random.Random(0)

    def noun(nested: float) -> str:
        kind = f" (JJ {rng.choice(KINDS)[1]})" * rng.randrange(2)
        plain = f"(NP (DT {rng.choice(['the', 'a'])}){kind} (NN {rng.choice(ANIMALS + THINGS)[1]}))"
        return f"(NP {plain} (PP (IN of) {noun(nested / 2)}))" if rng.random() < nested else plain

    def clause(nested: float) -> str:
        if rng.random() < nested:
            return f"{noun(0.2)} (VP (VBD said) (SBAR (IN that) (S {clause(0)})))"
        place = f" (PP (IN {rng.choice(['near', 'under'])}) {noun(0)})" * rng.randrange(2)
        return f"{noun(0.2)} (VP (VBD {rng.choice(DEEDS)[1]}) {noun(0.3)}{place})"

    return list(dict.fromkeys(f"(S {clause(0.2)} (. .))" for _ in range(500)))
