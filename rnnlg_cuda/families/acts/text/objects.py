"""Acts as dicts or JSON objects, in which a value needs no quoting."""

import json
import math
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.convlab import convlab_acts
from rnnlg_cuda.families.acts.text.notation import (
    ASKED,
    MAX_ACT_CHARACTERS,
    NAME,
    TYPE,
    Act,
    Clues,
    Item,
    format_act,
    literal,
    parse_act,
)

TYPE_KEY, SLOTS_KEY = "act", "slots"
LONGEST_OBJECT = 10 * MAX_ACT_CHARACTERS  # an object spells out more than the act that it stands for


def read_act(given: Any, domain: str | None = None, slots: Container[str] = ()) -> Act:
    """An act in any notation, a dict, a list of dicts for several acts in a turn, or one of ConvLab's
    forms. An object may come as JSON, or as Python prints it. `slots` are those that are known."""
    return parse_act(notation_of(given), domain, Clues(slots))


def notation_of(given: Any) -> str:
    if isinstance(given, str):
        if not given.lstrip().startswith(("{", "[")):
            return given
        given = _decoded(given)
    if (acts := convlab_acts(given)) is not None:
        return "@".join(written(name, pairs) for name, pairs in acts)
    several = given if isinstance(given, list) else [given]
    if not several or not all(isinstance(one, Mapping) for one in several):
        raise InputError(f"an act is text, a dict or a list of dicts, not {given!r:.60}")
    return "@".join(map(_one, several))


def _decoded(text: str) -> Any:
    if len(text) > LONGEST_OBJECT:
        raise InputError(f"the act has {len(text):,} characters; an object's limit is {LONGEST_OBJECT:,}")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if (found := literal(text)) is None:
            raise InputError(f"malformed act: invalid JSON ({error})") from None
        return found


def _one(given: Mapping[Any, Any]) -> str:
    slots = dict(given)
    nested = isinstance(slots.get(SLOTS_KEY), Mapping)
    name = slots.pop(TYPE_KEY, slots.pop("type", "inform") if nested else "inform")
    return written(name, ({**slots.pop(SLOTS_KEY), **slots} if nested else slots).items())


def written(name: Any, pairs: Iterable[tuple[Any, Any]]) -> str:
    """One act in the standard notation, from its type and its slots with their values."""
    if not isinstance(name, str) or not re.fullmatch(TYPE, name):
        raise InputError(f"malformed act: {name!r:.60} is not an act type")
    items = []
    for slot, given in pairs:
        if not isinstance(slot, str) or not re.fullmatch(NAME, slot):
            raise InputError(f"malformed act: {slot!r:.60} is not a slot's name")
        values = [v for v in given if not is_blank(v)] if isinstance(given, list | tuple) else [given]
        items += [Item(slot, _value(slot, value)) for value in values if not _is_nan(value)]
    return format_act(name, tuple(items))


def _is_nan(value: Any) -> bool:
    """A data frame's empty cell."""
    return isinstance(value, float) and math.isnan(value)


def is_blank(value: Any) -> bool:
    return value is None or _is_nan(value) or (isinstance(value, str) and not value.strip())


def _value(slot: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is not None and not isinstance(value, str | int | float):
        raise InputError(f"malformed act: the value of {slot!r} is not text, a number, true, false or null")
    return ASKED if value is None else str(value)
