"""Delexicalised sentences filed under acts, for the baselines that look up the most similar act."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.baselines.base import ActBaseline
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.families.acts.text.notation import Act, Example

Key = tuple[int, ...]
"""An act type's id, then feature ids."""
Sentence = tuple[int, ...]
Groups = dict[Key, list[Sentence]]


def key_of(meaning: Meaning) -> Key:
    return meaning.type, *meaning.features


def file_sentences(
    codec: Codec, examples: Iterable[Example], key: Callable[[Meaning], Key] = key_of
) -> Groups:
    groups: Groups = {}
    for example in examples:
        groups.setdefault(key(codec.meaning(example.act, False)), []).append(tuple(codec.encode(example)))
    return groups


class MemoryBaseline(ActBaseline):
    """A baseline that makes its sentences from one group of remembered ones."""

    def __init__(self, codec: Codec, groups: Groups) -> None:
        self.codec, self.groups = codec, groups
        self._keys = list(groups)
        self._norms = np.sqrt([len(key) for key in groups])
        self._types = np.array([key[0] for key in groups])
        holders: list[list[int]] = [[] for _ in codec.ontology.features]
        for row, key in enumerate(groups):
            for feature in key[1:]:
                holders[feature].append(row)
        self._holders = [np.array(rows, dtype=np.intp) for rows in holders]

    def nearest(self, meaning: Meaning) -> Key:
        """The key with the greatest cosine to the act's type and features, the earliest on ties."""
        if key_of(meaning) in self.groups:
            return key_of(meaning)
        shared = (self._types == meaning.type).astype(np.float64)
        for feature in meaning.features:
            shared[self._holders[feature]] += 1
        return self._keys[int(np.argmax(shared / self._norms))]

    @abstractmethod
    def _candidates(self, meanings: Sequence[Meaning], n: int) -> list[list[Sentence]]:
        """From one to `n` sentences for each meaning."""

    def sentences(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        meanings = [self.codec.meaning(act, strict) for act in acts]
        write = self.codec.readable if readable else self.codec.realise
        # When strict, faulty sentences are dropped, so more than `n` are needed to choose from.
        candidates = self._candidates(meanings, max(n, 100) if strict else n)
        outputs = []
        for act, meaning, sentences in zip(acts, meanings, candidates, strict=True):
            if strict:
                sentences = [sentence for sentence in sentences if self._complete(meaning, sentence)][:n]
                if not sentences:
                    raise InputError(
                        f"this baseline has no sentence with just the values of {act.source!r}; add a row"
                    )
            outputs.append([write(act, sentence) for sentence in sentences])
        return outputs

    def _complete(self, meaning: Meaning, sentence: Sentence) -> bool:
        return Counter(token for token in sentence if token in self.codec.restricted) == dict(meaning.owed)

    def to_json(self) -> dict[str, Any]:
        groups = [[list(key), list(map(list, sentences))] for key, sentences in self.groups.items()]
        return {"codec": self.codec.to_json(), "groups": groups}

    @staticmethod
    def _restore_memory(data: Any) -> tuple[Codec, Groups]:
        def ids(values: Any, size: int) -> tuple[int, ...]:
            if not all(type(value) is int and 0 <= value < size for value in values):
                raise ValueError("an id is out of range")
            return tuple(values)

        codec = Codec.from_json(data["codec"])
        groups = {
            ids([key[0]], len(codec.ontology.types)) + ids(key[1:], len(codec.ontology.features)): [
                ids(sentence, len(codec.vocabulary)) for sentence in sentences
            ]
            for key, sentences in data["groups"]
        }
        if not groups or not all(groups.values()):
            raise ValueError("sentences are missing")
        return codec, groups
