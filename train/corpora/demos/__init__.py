"""Small synthetic corpora, made by grammars, so that every command works offline."""

from train.corpora.demos.bookings import bookings
from train.corpora.demos.sentences import chats, story_lines, translations
from train.corpora.demos.verses import quatrains

__all__ = ["bookings", "chats", "notice", "quatrains", "story_lines", "translations"]


def notice(what: str) -> str:
    return f"using the built-in demo corpus of synthetic {what}; give --data for a real one"
