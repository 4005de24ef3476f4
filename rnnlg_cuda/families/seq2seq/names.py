"""Joins unknown tokens to their neighbours, so that `@ann`, `notes(1).txt` or `Mary Ann` is copied whole.

What belongs to a name depends on the corpus: in `user=ann` the sign does not, and in an address it may. So
each place where a name meets another token is described as a *junction*, such as `=|<name>`, and training
lists the junctions at which names end. At any other, the name goes on. Whether two unknown words are one
name can also depend on their *setting*, the known tokens around them.
"""

from collections.abc import Container, Sequence
from itertools import accumulate, takewhile

NAME, WORD = "<name>", "<word>"
_PAIRS = dict(zip(")]}>）」』】”’»\"'`", "([{<（「『【“‘«\"'`", strict=True))
_URL_ENDS = (" ", ",", ";", "|", '"', "'")
_PUNCTUATION = frozenset(".,;:!?…。、，；：！？")


def is_wordlike(token: str) -> bool:
    return any(map(str.isalnum, token))


def _kind(token: str, is_name: bool) -> str:
    """A mark is a kind of its own."""
    return NAME if is_name else WORD if is_wordlike(token) else token


def inside_words(tokens: Sequence[str]) -> list[bool]:
    """For each token, whether a letter or a digit comes before the next space."""
    inside = list(map(is_wordlike, tokens))
    for index in reversed(range(len(tokens) - 1)):
        inside[index] |= inside[index + 1] and not tokens[index + 1].startswith(" ")
    return inside


def junction(left: str, right: str, names: tuple[bool, bool], inside: bool) -> str:
    """The full stop inside `notes(1).txt` makes another junction than the one that ends a sentence."""
    space, goes_on = " " * right.startswith(" "), "|" * (inside and not names[1] and not is_wordlike(right))
    return f"{_kind(left, names[0])}|{space}{_kind(right, names[1]).lstrip()}{goes_on}"


def _latest_known(tokens: Sequence[str], known: Sequence[bool]) -> list[str]:
    """Among the first 0, 1, 2, ... tokens."""
    latest = [""]
    for token, is_known in zip(tokens, known, strict=True):
        latest.append(token if is_known else latest[-1])
    return latest


def settings(tokens: Sequence[str], known: Sequence[bool]) -> list[str]:
    """For each token and the one before it, the nearest known tokens on either side of the two."""
    before, after = _latest_known(tokens, known), _latest_known(tokens[::-1], known[::-1])
    return [f"{before[max(0, at - 1)]}|…|{after[len(tokens) - 1 - at]}" for at in range(len(tokens))]


def with_whole_names(
    tokens: Sequence[str], known: Sequence[bool], name_ends: Container[str]
) -> list[tuple[str, bool]]:
    """The tokens after joining, and for each whether it is a name."""
    joined: list[tuple[str, bool]] = []
    places = zip(tokens, known, inside_words(tokens), settings(tokens, known), strict=True)
    for token, is_known, inside, setting in places:
        closing = not inside and (token in _PUNCTUATION or token in _PAIRS)
        is_name = not is_known and not closing
        while joined:
            left, after_name = joined[-1]
            if token.startswith(" "):
                may_join = after_name and is_name and setting not in name_ends
            else:
                may_join = (after_name or is_name) and not closing
            ends = not may_join or junction(left, token, (after_name, is_name), inside) in name_ends
            in_query = inside and "://" in left and "?" in left + token and not token.startswith(_URL_ENDS)
            if ends and not (after_name and (in_query or _closes(token, left))):
                break
            token, is_name = joined.pop()[0] + token, True
        joined.append((token, is_name))
    return joined


def _closes(token: str, name: str) -> bool:
    """Whether it is the bracket or quotation mark that the name has left open."""
    if not (opening := _PAIRS.get(token)) or not is_wordlike(name):
        return False
    return name.lstrip().startswith(token) if opening == token else name.count(opening) > name.count(token)


def with_names_of(tokens: Sequence[str], names: Sequence[str]) -> list[str]:
    """An output's tokens, with each run of them that spells one of the source's names as one."""
    longest, joined, start = max(map(len, names), default=0), [], 0
    while start < len(tokens):
        runs = takewhile(lambda run: len(run) <= longest, accumulate(tokens[start : start + longest]))
        size = max((size for size, run in enumerate(runs, 1) if run in names), default=1)
        joined.append("".join(tokens[start : start + size]))
        start += size
    return joined
