"""Fits the English article that a model wrote before a slot to the value that fills it."""

import re

_VOWEL_SOUND = re.compile(r"(?!eu|uni|us[aebu]|uk|ut[aeio]|one\b)[aeiouéè]|hour|honest|8|1[18](?!\d)")
_ARTICLES = frozenset(["a", "an", "the", "A", "An", "The"])


def before_value(word: str, value: str) -> str:
    """`word` as it should stand before `value`. An article gives way to the value's own `the`."""
    if word not in _ARTICLES:
        return word
    if value.lower().startswith("the "):
        return ""
    if word.lower() == "the":
        return word
    return word[0] + ("n" if _VOWEL_SOUND.match(value.lower()) else "")
