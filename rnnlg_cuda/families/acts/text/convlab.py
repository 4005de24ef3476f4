"""The forms in which ConvLab's modules and corpora give a turn's acts:

    [["Inform", "Hotel", "Area", "east"]]
    {"Hotel-Inform": [["Area", "east"]]}
    {"categorical": [{"intent": "inform", "domain": "hotel", "slot": "area", "value": "east"}], "binary": []}

Each of these is `hotel_inform(area=east)`.
"""

from collections.abc import Mapping
from typing import Any

from rnnlg_cuda.errors import InputError

_KINDS = {"categorical", "non-categorical", "binary"}
_NOTHING = (None, "", "none")  # for the domain or the slot of an act that has none

Pairs = list[tuple[Any, Any]]


def convlab_acts(given: Any) -> list[tuple[str, Pairs]] | None:
    """Each act's type, and its slots with their values. None if `given` is in none of these forms."""
    if not (rows := _rows(given)):
        return None
    acts: dict[str, Pairs] = {}
    for intent, domain, slot, value in rows:
        if not isinstance(intent, str) or not intent.strip():
            raise InputError(f"malformed act: {intent!r:.60} is not an intent")
        name = intent if domain in _NOTHING else f"{domain} {intent}"
        pairs = acts.setdefault("_".join(name.split()), [])
        if slot not in _NOTHING:
            pairs.append((slot, value))
    return list(acts.items())


def _rows(given: Any) -> list[Any]:
    """(intent, domain, slot, value) for each."""
    if not isinstance(given, Mapping):
        return list(given) if _are_lists(given, 4) else []
    if given.keys() <= _KINDS and all(isinstance(one, list) for one in given.values()):
        acts = [act for one in given.values() for act in one]
        if all(isinstance(act, Mapping) for act in acts):
            if not acts and given:
                raise InputError("malformed act: it holds no intent")
            return [[act.get(key) for key in ("intent", "domain", "slot", "value")] for act in acts]
    if not all("-" in str(name) and _are_lists(pairs, 2) for name, pairs in given.items()):
        return []
    if not any(given.values()):  # slots with empty lists
        return []
    rows = []
    for name, pairs in given.items():
        domain, _, intent = str(name).partition("-")
        rows += [(intent, domain, *pair) for pair in pairs or [(None, None)]]
    return rows


def _are_lists(given: Any, length: int) -> bool:
    return isinstance(given, list | tuple) and all(
        isinstance(one, list | tuple) and len(one) == length for one in given
    )
