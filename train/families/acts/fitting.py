"""Learns what a codec needs to check and compose sentences."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rnnlg_cuda.families.acts.checker.corrections import corrected
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.entries import entries
from rnnlg_cuda.families.acts.text.notation import Example
from train.families.acts.agreement import learn_agreement
from train.families.acts.checker.learning import learn_checker
from train.readers.files import read_text

SUBJECT_SHARE = 0.8


def with_checker(codec: Codec, examples: Sequence[Example]) -> Codec:
    """What the codec has learnt from another corpus stays, where this one says nothing of it."""
    checker, agreement = learn_checker(codec, examples), learn_agreement(codec, examples)
    tokens = {forms.token for forms in agreement.forms}
    kept = tuple(forms for forms in codec.agreement.forms if forms.token not in tokens)
    return replace(
        codec,
        checker=codec.checker.updated(checker) if codec.checker else checker,
        agreement=replace(
            agreement, forms=agreement.forms + kept, spelt=codec.agreement.spelt | agreement.spelt
        ),
        subjects=codec.subjects | _subjects(codec, examples),
    )


def with_lone_words(codec: Codec, examples: Sequence[Example]) -> Codec:
    """An act type that occurs once keeps all its words, however rare, since it has no others."""
    uses = Counter(name for example in examples for name in codec.types(example.act))
    lone = [example for example in examples if any(uses[name] == 1 for name in codec.types(example.act))]
    words = {word for example in lone for word in codec.delexicalise(example)}
    return replace(codec, vocabulary=codec.vocabulary.extended(sorted(words)))


def with_phrases(codec: Codec, path: Path | None) -> Codec:
    return corrected(codec, read_text(path), path) if path else codec


def _subjects(codec: Codec, examples: Sequence[Example]) -> dict[str, list[str]]:
    types = Counter[str]()
    slots: dict[str, Counter[str]] = defaultdict(Counter)
    for act, count in Counter(example.act for example in examples).items():
        listed = entries(act.items, codec.verbatim)
        if "@" not in act.type and not any(entry.head for entry in listed):
            types[act.type] += count
            slots[act.type].update({entry.slot: count for entry in listed if entry.token})
    return {
        name: sorted(slot for slot, uses in slots[name].items() if uses >= SUBJECT_SHARE * count)
        for name, count in types.most_common()
    }
