"""Template rules: an act with variables, and a sentence with the same variables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.entries import Entry, entries, is_spoken
from rnnlg_cuda.families.acts.text.notation import Act, Item, parse_act

VARIABLE = re.compile(r"\$(?:\$|([^\W\d]\w*)|\{([^\W\d]\w*)\})")
_ARROW = re.compile(r"(?<=[)\]])\s*(?:-+>|=>|→|\t)\s*")


def act_type(name: str) -> str:
    """A rule for `confirm` also serves `?confirm`."""
    return name.replace("?", "")


def open_entries(items: Sequence[Item]) -> list[Entry]:
    """The items' entries if any slot could be said word for word."""
    return entries(items, {item.slot for item in items})


def _variable(value: str) -> str | None:
    match = VARIABLE.fullmatch(value)
    return (match[1] or match[2]) if match else None


@dataclass(frozen=True)
class Rule:
    act: Act
    sentence: str

    @property
    def literals(self) -> int:
        return sum(not _variable(item.value) for item in self.act.items)

    def match(self, items: Sequence[Item]) -> tuple[set[int], dict[str, str]] | None:
        """Which of `items` the rule says, and its variables' values, if all of its own items are there."""
        slots = {item.slot for item in items}
        if any(item.slot not in slots for item in self.act.items):
            return None
        patterns = list(zip(self.act.items, open_entries(self.act.items), strict=True))
        given = open_entries(items)
        used: set[int] = set()
        values: dict[str, str] = {}
        for pattern, wanted in sorted(patterns, key=lambda pair: bool(_variable(pair[0].value))):
            name = _variable(pattern.value)
            for index, item in enumerate(items):
                place = item.slot, act_type(item.under), given[index].thing
                if index in used or place != (pattern.slot, act_type(pattern.under), wanted.thing):
                    continue
                if name:
                    fits = is_spoken(item, slots) and values.setdefault(name, item.value) == item.value
                else:
                    fits = _literal(item) == _literal(pattern)
                if fits:
                    used.add(index)
                    break
            else:
                return None
        return used, values


def _literal(item: Item) -> str:
    return entries([Item(item.slot, item.value)], ())[0].value_class


def parse_rules(text: str, origin: str) -> list[Rule]:
    """One rule a line, as `act -> sentence`. Blank lines and lines that start with `#` are passed over."""
    rules = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            try:
                rules.append(_parse_rule(line))
            except InputError as error:
                raise InputError(f"{origin}, line {number}: {error}") from None
    if not rules:
        raise InputError(f"{origin}: holds no rules")
    return rules


def _parse_rule(line: str) -> Rule:
    parts = _ARROW.split(line, maxsplit=1)
    if len(parts) < 2 or not parts[1]:
        raise InputError(
            "expected an act, -> and a sentence, as in: confirm(food=$V) -> Do you want $V food?"
        )
    act = parse_act(parts[0])
    bound = {_variable(item.value) for item in act.items} - {None}
    said = {match[1] or match[2] for match in VARIABLE.finditer(parts[1])} - {None}
    if said - bound:
        raise InputError(f"${min(map(str, said - bound))} is not in the act; write $$ for a dollar sign")
    if bound - said:
        raise InputError(f"${min(map(str, bound - said))} is not in the sentence, so its value would be lost")
    return Rule(act, parts[1])
