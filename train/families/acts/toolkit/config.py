"""The toolkit's INI configuration files."""

import configparser
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rnnlg_cuda import InputError
from train.readers.files import read_text

T = TypeVar("T")


class Config:
    """Remembers which keys were read, so that all others can be reported."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: set[tuple[str, str]] = set()
        self._parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";", "//"))
        self._parser.SECTCRE = re.compile(r"\[\s*(?P<header>[^]]*?)\s*\]")
        try:
            # The format has no continuation lines, so indentation means nothing.
            self._parser.read_file(map(str.strip, read_text(path).splitlines()), str(path))
        except configparser.Error as error:
            raise InputError(f"{path}: {' '.join(str(error).split())}") from None
        self._sections = {name.lower(): self._parser[name] for name in self._parser.sections()}

    def get(self, section: str, key: str, kind: Callable[[str], T], default: T | None = None) -> T:
        self._read.add((section, key))
        text = self._sections[section].get(key) if section in self._sections else None
        if not text:
            if default is None:
                raise InputError(f"{self.path}: [{section}] needs a value for {key}")
            return default
        try:
            return kind(text.strip("\"'"))
        except ValueError:
            raise InputError(f"{self.path}: [{section}] {key} cannot be {text!r}") from None

    def choice(self, section: str, key: str, *allowed: str) -> str:
        """One of `allowed`, the first by default."""
        value = self.get(section, key, str.lower, allowed[0])
        if value not in allowed:
            raise InputError(
                f"{self.path}: [{section}] {key} must be one of {', '.join(allowed)}, not {value!r}"
            )
        return value

    def unread(self) -> list[str]:
        """The keys that were not read, but for those of a baseline that is not being run."""
        used = {section for section, _ in self._read}
        sections = [name for name in self._sections if name in used or name not in ("knn", "ngram")]
        return [key for name in sections for key in self._sections[name] if (name, key) not in self._read]
