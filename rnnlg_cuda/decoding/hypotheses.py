"""What a search finds, and how it is ranked."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...]
    """Without the start and end tokens."""
    log_probability: float
    """In nats, the end token included."""
    score: float
    """The log probability over (the number of tokens, the end included) ** length_penalty."""


class Sentence(NamedTuple):
    job: int  # the input, or in sampling the input · draws + the draw
    tokens: tuple[int, ...]
    ended: bool  # by the end token
    log_probability: float  # -inf for a draw that found every token banned


def checked(sentences: list[Sentence]) -> list[Sentence]:
    if any(math.isnan(sentence.log_probability) for sentence in sentences):
        raise FloatingPointError("the model gave NaN while decoding")
    return sentences


def by_input(
    sentences: Iterable[Sentence], B: int, jobs_each: int, length_penalty: float
) -> list[list[Hypothesis]]:
    found: list[list[Hypothesis]] = [[] for _ in range(B)]
    for job, tokens, ended, total in sentences:
        if total > -math.inf:
            score = total / (len(tokens) + ended) ** length_penalty
            found[job // jobs_each].append(Hypothesis(tokens, total, score))
    return found


def best_first(hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
    """The distinct ones. A tie goes to the shorter, and then to the earlier."""
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(hypotheses, key=lambda one: (-one.score, len(one.tokens))):
        distinct.setdefault(hypothesis.tokens, hypothesis)
    return list(distinct.values())
