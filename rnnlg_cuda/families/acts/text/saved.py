"""Checks the vocabularies and ontologies of acts that come from files: a run's, or the original toolkit's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.ontology import Ontology
from rnnlg_cuda.text.vocabulary import RESERVED


def toolkit_ontology(feature_lines: Iterable[str]) -> Ontology:
    names: dict[str, list[str]] = {"a": [], "sv": [], "s": [], "v": []}
    for line in filter(None, map(str.strip, feature_lines)):
        kind, _, name = line.partition(".")
        if kind not in names or not name or (kind == "sv" and "." not in name):
            raise InputError(f"{line!r} is not a feature: expected a., sv., s. or v. and a name")
        names[kind].append(name)
    pairs = [(slot, value) for slot, _, value in (name.partition(".") for name in names["sv"])]
    return Ontology(names["a"], pairs, names["s"], names["v"])


def check_fields(data: Any) -> None:
    def names(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(name, str) and name.strip() for name in value)

    def rows(value: Any) -> bool:
        return isinstance(value, list) and all(names(row) and row for row in value)

    checks = {
        "style": lambda value: value in ("benchmark", "plain"),
        **dict.fromkeys(["tokens", "types", "slots", "classes", "verbatim", "lists"], names),
        "features": lambda value: rows(value) and all(len(pair) == 2 for pair in value),
        **dict.fromkeys(["domains", "subjects"], rows),
        **dict.fromkeys(["checker", "evidence"], lambda value: value is None or isinstance(value, dict)),
        "agreement": lambda value: isinstance(value, dict),
        **dict.fromkeys(["marks_domain", "toolkit", "joins"], lambda value: isinstance(value, bool)),
    }
    for key, check in checks.items():
        if not isinstance(data, dict) or not check(data.get(key)):
            raise InputError(f"the saved vocabulary and ontology are damaged: bad or missing {key!r}")


def check_consistent(tokens: Sequence[str], ontology: Ontology) -> None:
    if tuple(tokens[:2]) != RESERVED:
        raise InputError(f"the vocabulary is damaged: it must start with {' and '.join(RESERVED)}")
    for kind, listed in {"tokens": tokens, **vars(ontology)}.items():
        if len(set(listed)) < len(listed):
            twice = Counter(listed).most_common(1)[0][0]
            raise InputError(f"the list of {kind} is damaged: it holds {twice!r} twice")
    slots, classes = set(ontology.slots), set(ontology.classes)
    for slot, value_class in ontology.features:
        if slot not in slots or value_class not in classes:
            raise InputError(f"the ontology is damaged: {slot}={value_class} has no slot or no class")
