"""Fits the article before a slot, or the particle or full stop after it, to the value that fills it."""

import re
import unicodedata

from rnnlg_cuda.text.characters import is_full_stop

_VOWEL_SOUND = re.compile(r"(?!eu|uni|us[aebu]|uk|ut[aeio]|one\b)[aeiouéè]|hour|honest|8|1[18](?!\d)")
_ARTICLES = frozenset(["a", "an", "the", "A", "An", "The"])
# Each particle's form after a consonant, and after a vowel.
_PARTICLES = [("은", "는"), ("이", "가"), ("을", "를"), ("과", "와"), ("으로", "로"), ("이에요", "예요")]


def before_value(word: str, value: str) -> str:
    """`word` as it should stand before `value`. An article gives way to the value's own `the`."""
    if word not in _ARTICLES:
        return word
    if value.lower().startswith("the "):
        return ""
    if word.lower() == "the":
        return word
    return word[0] + ("n" if _VOWEL_SOUND.match(value.lower()) else "")


def repeats_stop(token: str, value: str) -> bool:
    """Whether `token` is a full stop that `value` has made needless, as `Main St.` and `Yahoo!` do."""
    last = value.rstrip()[-1:]
    return is_full_stop(token.strip()) and (last in tuple("!?…！？") or is_full_stop(last))


def after_value(word: str, value: str) -> str:
    """`word` as it should stand when it is joined to the end of `value`."""
    if word.isascii() or not (forms := next((pair for pair in _PARTICLES if word in pair), None)):
        return word
    last = unicodedata.name(unicodedata.normalize("NFD", value)[-1], "")
    if not last.startswith(("HANGUL JONGSEONG", "HANGUL JUNGSEONG")):
        return word
    return forms["JUNGSEONG" in last or (forms[1] == "로" and last == "HANGUL JONGSEONG RIEUL")]
