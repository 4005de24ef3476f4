"""Generates a quatrain from its keywords, a line at a time.

A forced keyword is tried at each place that its tones allow, with one search for each, and the likeliest
line wins. With rhyme, line 2 ends on a character that leaves line 4 something to rhyme with.
"""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.search import in_batches, search_for, seed_of
from rnnlg_cuda.decoding import Hypothesis
from rnnlg_cuda.decoding.constraints import PureConstraint
from rnnlg_cuda.decoding.patterns import DOUBLES, FREE, Pattern
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.poetry.codec import TONES, UNSURE, Brief, VerseCodec
from rnnlg_cuda.families.poetry.endings import Endings
from rnnlg_cuda.families.poetry.keywords import LINES
from rnnlg_cuda.families.poetry.options import PoemDecoding
from rnnlg_cuda.families.poetry.rhymes import RHYMED
from rnnlg_cuda.text import EOS, Ids

PoemBundle = Bundle[VerseCodec, PoemDecoding]
Plan = tuple[str, ...]  # a keyword for each line

PUNCTUATION = "，。，。"
ANY_TONE = sum(TONES.values())


class Attempt(NamedTuple):
    poem: int
    brief: Brief
    places: tuple[tuple[int, int], ...]
    used: Ids
    endings: Ids | None  # those that its rhyme allows


def best_poems(bundle: PoemBundle, plans: Sequence[Plan], n: int, cuda_graphs: bool) -> list[list[str]]:
    """A plan's n poems have different first lines."""
    if bundle.decoding.max_length <= bundle.decoding.line_length:
        raise InputError("max-length must be above the line length")
    if bundle.decoding.rhyme and not bundle.codec.rhymes:
        raise InputError("the run knows no rhymes; train one afresh, on enough poems that rhyme")
    drafts: list[tuple[int, list[str]]] = [(index, []) for index in range(len(plans))]
    patterns = [_pattern(bundle, plan) for plan in plans]
    for line in range(LINES):
        attempts = [
            attempt
            for number, (index, lines) in enumerate(drafts)
            for attempt in _attempts(bundle, number, plans[index], patterns[index], lines)
        ]
        wanted = n if line == 0 else 1
        one_batch = partial(_search, bundle, wanted, cuda_graphs)
        found = in_batches(one_batch, attempts, lambda _: 0, bundle.networks[0], bundle.decoding, wanted)
        pooled: list[dict[Ids, float]] = [{} for _ in drafts]
        for attempt, hypotheses in zip(attempts, found, strict=True):
            pooled[attempt.poem].update((h.tokens, h.log_probability) for h in hypotheses)
        if not all(pooled):
            raise InputError("the model knows too few characters to fill this form")
        drafts = [
            (index, [*lines, bundle.codec.lexicon.decode(ids)])
            for (index, lines), scores in zip(drafts, pooled, strict=True)
            for ids in sorted(scores, key=scores.__getitem__, reverse=True)[:wanted]
        ]
    poems: list[list[str]] = [[] for _ in plans]
    for index, lines in drafts:
        poems[index].append("".join(line + mark for line, mark in zip(lines, PUNCTUATION, strict=True)))
    return poems


def _starts(codec: VerseCodec, keyword: str, tones: Sequence[int]) -> list[int]:
    """Where the keyword's own tones fit."""
    own = [ANY_TONE if tone == UNSURE else TONES[tone] for tone in codec.tones_of(keyword)]
    starts = range(len(tones) - len(own) + 1) if own else ()
    return [start for start in starts if all(a & b for a, b in zip(own, tones[start:], strict=False))]


def _pattern(bundle: PoemBundle, plan: Plan) -> list[list[int]]:
    """The tones allowed in each place of each line: the commonest pattern that takes the most keywords."""
    codec, size = bundle.codec, bundle.decoding.line_length
    if bundle.decoding.tones == "free":
        return [[ANY_TONE] * size] * LINES
    patterns = [
        [[TONES[tone] for tone in whole[first : first + size]] for first in range(0, len(whole), size)]
        for whole in codec.patterns
        if len(whole) == LINES * size
    ]
    if not patterns:
        raise InputError(f"the training poems gave no tone pattern for lines of {size}; use --tones free")
    return max(patterns, key=lambda lines: sum(map(bool, map(partial(_starts, codec), plan, lines))))


def _partners(
    codec: VerseCodec,
    end: str,
    plan: Plan,
    pattern: list[list[int]],
    lines: list[str],
    most: int | None = None,
) -> str:
    """The characters that could still end line 4, if line 2 ends with `end`."""
    taken, tone = "".join([*lines, *plan]), pattern[RHYMED[1]][-1]
    found = (
        c for c in codec.rhyming(end) if c not in taken and codec.kinds[codec.vocabulary.lookup(c)] & tone
    )
    return "".join(islice(found, most))


def _endings(codec: VerseCodec, plan: Plan, pattern: list[list[int]], lines: list[str]) -> Ids:
    """For line 2, the characters of the classes that have most left to rhyme with, up to a line's worth."""
    own, tones = plan[len(lines)][-1:], pattern[len(lines)]
    if len(lines) == RHYMED[1]:
        end = lines[RHYMED[0]][-1]
        free = _partners(codec, end, plan, pattern, lines)
        return codec.lexicon.encode(free + own * (own in codec.rhyming(end)))
    spare = {
        group: len(_partners(codec, group[0], plan, pattern, lines, len(tones) + 1)) for group in codec.rhymes
    }
    taken, most = "".join([*lines, *plan]), max(spare.values())
    ends = "".join(
        c for group, size in spare.items() if size == most for c in group if c == own or c not in taken
    )
    return tuple(token for token in codec.lexicon.encode(ends) if codec.kinds[token] & tones[-1])


def _attempts(
    bundle: PoemBundle, poem: int, plan: Plan, pattern: list[list[int]], lines: list[str]
) -> list[Attempt]:
    codec, keyword, tones = bundle.codec, plan[len(lines)], pattern[len(lines)]
    brief = codec.brief(keyword, lines, len(tones))
    used = tuple(
        t for t in codec.lexicon.encode("".join([*lines, *plan[len(lines) :]])) if t not in brief.keyword
    )
    starts = _starts(codec, keyword, tones) if bundle.decoding.keywords == "forced" else []
    endings = None
    if bundle.decoding.rhyme and len(lines) in RHYMED:
        endings = _endings(codec, plan, pattern, lines)
        if keyword and codec.vocabulary.lookup(keyword[-1]) not in endings:
            starts = [start for start in starts if start + len(keyword) < len(tones)]
    elif bundle.decoding.rhyme and len(lines) > RHYMED[0]:  # this line must leave line 4 a rhyme
        used += codec.lexicon.encode(_partners(codec, lines[RHYMED[0]][-1], plan, pattern, lines, 1))
    fixed = [dict(enumerate(brief.keyword, start)) for start in starts] or [{}]
    return [
        Attempt(
            poem, brief, tuple((tokens.get(i, FREE), tone) for i, tone in enumerate(tones)), used, endings
        )
        for tokens in fixed
    ]


def _search(bundle: PoemBundle, n: int, cuda_graphs: bool, attempts: list[Attempt]) -> list[list[Hypothesis]]:
    options, model = bundle.decoding, Ensemble(bundle.generators, [attempt.brief for attempt in attempts])
    kinds = bundle.codec.kinds | DOUBLES * bundle.codec.doubles
    form: PureConstraint = Pattern(kinds, [a.places for a in attempts], [a.used for a in attempts], EOS)
    if attempts[0].endings is not None:
        form = Endings(form, [a.endings or () for a in attempts], options.line_length, len(kinds))
    seeds = [seed_of(attempt[1:4], options) for attempt in attempts]
    return search_for(n, model, options, form, seeds, cuda_graphs)
