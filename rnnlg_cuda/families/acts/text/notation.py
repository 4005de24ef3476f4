"""Dialogue acts, and the notations in which people write them."""

import ast
import re
import warnings
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from rnnlg_cuda.errors import InputError

MAX_SLOTS = 32
MAX_ACT_CHARACTERS = 2000

ASKED = "?"
SPECIAL_VALUES = {
    ASKED: ASKED,
    "none": "none",
    "yes": "yes",
    "true": "yes",
    "no": "no",
    "false": "no",
    "dontcare": "dontcare",
    "dont_care": "dontcare",
}


class Item(NamedTuple):
    """`slot=value`. In joined acts, `under` is the type of the later act that holds the item."""

    slot: str
    value: str
    under: str = ""


@dataclass(frozen=True)
class Act:
    """What a sentence has to say. `source` is the act as written, `domain` the benchmark's domain word."""

    type: str
    items: tuple[Item, ...]
    source: str
    domain: str | None = None


@dataclass(frozen=True)
class Example:
    """An act, a person's sentence for it, and in some corpora a rule-based system's sentence too."""

    act: Act
    text: str
    handcrafted: str | None = None


class Clues(NamedTuple):
    """What tells a slot with no value from the rest of a value, as in `inform(area=Docks, parking)`."""

    slots: Container[str] = ()  # those that the corpus or the model has
    sentence: str = ""  # the act's own

    def says(self, value: str) -> bool:
        return "".join(value.lower().split()) in "".join(self.sentence.lower().split())


NO_CLUES = Clues()

NAME = r"[^\W\d][\w .-]{0,63}"
TYPE = r"(?:\?\s*)?\w[\w.-]{0,63}"
_CLOSE = rf"\)\s*(?:$|(?:[@|]|&&?|\|\||[;,+])\s*(?={TYPE}\s*\())"
_QUOTES = {"'": "'", '"': '"', "‘": "’", "“": "”"}

_OPENING = re.compile(rf"\s*({TYPE})\s*\(")
_CLOSING = re.compile(rf"[\s;,]*{_CLOSE}")
_SLOT = re.compile(rf"[\s;,]*['\"]?({NAME})['\"]?\s*(?:(=|\[)\s*|(?=[;,)]))")
_BARE_END = re.compile(rf";|,(?=\s*['\"]?{NAME}['\"]?\s*=)|(?:,\s*)?{_CLOSE}")
_QUOTED_END = {
    opening: re.compile(rf"(?<!\\){closing}(?=\s*(?:[;,]|{_CLOSE}))") for opening, closing in _QUOTES.items()
}
_BRACKET_END = re.compile(rf"\](?=\s*(?:[;,]\s*)?(?:{NAME}\[|{_CLOSE})|\s*[;,]\s*{NAME}[;,)])")
_BRACKET_FORM = re.compile(rf"{NAME}\[")
_TRAILING_WORDS = re.compile(r"(?:,\s*[a-z][a-z_]*\s*)+$")
_UNSEPARATED = re.compile(r"\s([a-z][a-z_]{2,})=")
_SWALLOWED_ITEM = re.compile(rf"[;,]\s*{NAME}=\s*(['\"‘“])")
_LONE_WORDS = re.compile(r"[;,][^;,=\[]+[;,)]")


def slot_name(written: str) -> str:
    """`Price Range`, `price_range` and `pricerange` name one slot."""
    return written.replace(" ", "").replace("_", "").lower()


def needs_clues(text: str) -> bool:
    """False where `parse_act` gives the same act whatever the clues."""
    return "=" in text and bool(_LONE_WORDS.search(text))


def literal(text: str) -> Any:
    """The list or dict that Python would print like this, or None. Nothing is executed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about a backslash in a string
            found = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return found if isinstance(found, list | dict) else None


def listed(value: str) -> list[str]:
    """The members of `["a", "b"]`, `['a']` or `[]`. Any other value stands alone."""
    found = literal(value) if value.startswith("[") and len(value) <= MAX_ACT_CHARACTERS else None
    if found is None or not all(isinstance(member, str) for member in found):
        return [value]
    return [member for member in found if member.strip()]


def parse_act(text: str, domain: str | None = None, clues: Clues = NO_CLUES) -> Act:
    """Read `inform(name='x';food=y)`, several such joined by `@`, `&` or `|`, or E2E's `name[x], food[y]`.

    Commas may stand for semicolons, and spaces may surround the punctuation. Values are kept exactly.
    """
    if len(text) > MAX_ACT_CHARACTERS:
        raise InputError(f"the act has {len(text):,} characters; the limit is {MAX_ACT_CHARACTERS:,}")
    written = text.strip()
    try:
        types, items = _read_acts(f"inform({written})" if _BRACKET_FORM.match(written) else written, clues)
    except InputError as error:
        shown = written if len(written) <= 80 else written[:77] + "..."
        raise InputError(f"malformed act {shown!r}: {error}") from None
    if len(items) > MAX_SLOTS:
        raise InputError(f"the act has {len(items)} slots; the limit is {MAX_SLOTS}")
    return Act("@".join(types), tuple(items), text, domain)


def format_act(act_type: str, items: tuple[Item, ...]) -> str:
    """Write an act so that `parse_act` reads the same type and items back."""

    def written(item: Item) -> str:
        if item.value == ASKED:
            return item.slot
        if re.fullmatch(r"\w[\w .+-]*(?<! )", item.value):
            return f"{item.slot}={item.value}"
        return "{}='{}'".format(item.slot, re.sub(r"(['\\])", r"\\\1", item.value))

    return "@".join(
        f"{name}({';'.join(written(item) for item in items if item.under == (name if position else ''))})"
        for position, name in enumerate(act_type.split("@"))
    )


def _read_acts(text: str, clues: Clues) -> tuple[list[str], list[Item]]:
    types: list[str] = []
    items: list[Item] = []
    at = 0
    while at < len(text) or not types:
        opening = _OPENING.match(text, at)
        if not opening:
            raise InputError("expected type(slot=value;...) or slot[value], ...")
        if not text.endswith(")"):
            raise InputError("it does not end with a closing bracket")
        name = "".join(opening[1].lower().split())
        if name not in types:
            types.append(name)
        under = "" if name == types[0] else name
        at = opening.end()
        while not (closing := _CLOSING.match(text, at)):
            slot = _SLOT.match(text, at)
            if not slot:
                advice = "; quote a value that holds a semicolon" * text.startswith(";", at)
                raise InputError(f"expected a slot name at {text[at : at + 20]!r}{advice}")
            values, at = _read_values(text, slot, name, clues)
            items += [Item(slot_name(slot[1]), value, under) for value in values]
        at = closing.end()
    return types, items


def _read_values(text: str, slot: re.Match[str], act_type: str, clues: Clues) -> tuple[list[str], int]:
    """What follows a slot's name, and where it ends."""
    name, start = slot[1].strip(), slot.end()
    if slot[2] is None:
        return [ASKED], start
    if slot[2] == "[":
        for end in _BRACKET_END.finditer(text, start):
            if _balanced(value := text[start : end.start()].strip(), "[", "]"):
                return [value or ASKED], end.end()
        raise InputError(f"the [ after {name!r} is never closed")
    if text[start] in _QUOTES:
        value, stop = _read_quoted(text, start, name)
        return [value if value.strip() else ASKED], stop
    value, stop = _read_bare(text, start, name, act_type, clues)
    return listed(value or ASKED), stop


def _read_quoted(text: str, start: int, name: str) -> tuple[str, int]:
    quote = text[start]
    # An escaped backslash must not hide the closing quote after it.
    end = _QUOTED_END[quote].search(text[:start] + text[start:].replace("\\\\", "__"), start + 1)
    value = text[start + 1 : end.start()] if end else ""
    swallowed = _SWALLOWED_ITEM.search(value)
    if not end or (swallowed and swallowed[1] == quote):
        raise InputError(f"the quote after {name!r} is never closed")
    return re.sub(r"\\(['\"\\])", r"\1", value) if "\\" in value else value, end.end()


def _bare_end(text: str, start: int) -> int:
    end = _BARE_END.search(text, start)
    assert end, "the text ends with a closing bracket"
    # In `name=Mill (old) & Bar (new)` the bracket closes part of the value, and not the act.
    while end.end() < len(text) and end[0][0] == ")" and _balanced(text[start : end.start() + 1], "(", ")"):
        end = _BARE_END.search(text, end.start() + 1)
        assert end
    return end.start()


def _past_semicolons(text: str, start: int, clues: Clues) -> int:
    """The end of a bare value, such as `sorry; not known`. Words that follow a semicolon belong to it if they
    are no known slot, and the sentence has them so, or the spacing or their own spelling shows it."""
    end = _bare_end(text, start)
    while end > start and text[end] == ";" and _LONE_WORDS.match(text, end):
        further = _bare_end(text, end + 1)
        words = text[end + 1 : further].strip()
        if not words or re.search(r"[=\[]", words) or slot_name(words) in clues.slots:
            break
        tighter = text[end - 1] != " " and (" ;" in text or (" ( " in text and " " in words))
        prose = " " in words and ": " not in words and not _SLOT.match(text, end)
        if not (tighter or prose or clues.says(text[start:further])):
            break
        end = further
    return end


def _before_slots(value: str, text: str, name: str, act_type: str, clues: Clues) -> str:
    """`value` without the slots that follow it after commas, as in `Docks, kids_allowed`."""
    commas_separate = ";" not in text
    while "," in value and not clues.says(value):
        rest, _, last = value.rpartition(",")
        if slot_name(last) in clues.slots and (commas_separate or "_" in last):
            value = rest
        elif not (commas_separate and (words := _TRAILING_WORDS.search(value))):
            break
        elif "request" in act_type:
            value = value[: words.start()]
        else:
            raise InputError(
                f"{words[0].lstrip(', ')!r} could be a slot or part of the value of {name!r}; quote the value"
            )
    return value


def _read_bare(text: str, start: int, name: str, act_type: str, clues: Clues) -> tuple[str, int]:
    value = _before_slots(text[start : _past_semicolons(text, start, clues)], text, name, act_type, clues)
    if ("(" in value or ")" in value) and not _balanced(value, "(", ")"):
        raise InputError(f"unmatched bracket in the value of {name!r}; quote the value, or join acts with @")
    if "=" in value and (word := _UNSEPARATED.search(value)):
        raise InputError(f"no ; before {word[1]!r}; add one, or quote the value of {name!r}")
    return value.strip(), start + len(value)


def _balanced(value: str, opening: str, closing: str) -> bool:
    depth = 0
    for character in value:
        depth += (character == opening) - (character == closing)
        if depth < 0:
            return False
    return depth == 0
