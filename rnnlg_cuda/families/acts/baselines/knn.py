"""Nearest neighbour: distinct random sentences of the most similar delexicalised act, not reranked."""

import random
from collections.abc import Sequence
from typing import Any, Self

from rnnlg_cuda.core.family import Candidate
from rnnlg_cuda.families.acts.baselines.memory import Groups, MemoryBaseline, Sentence, key_of
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.families.acts.text.notation import Act, format_act

ANOTHER_ACTS = "it is the sentence of another act"


class Knn(MemoryBaseline):
    def __init__(self, codec: Codec, groups: Groups, seed: int, guarded: bool = True) -> None:
        """Unless it is `guarded`, it gives another act's sentence with no word of warning."""
        super().__init__(codec, groups)
        self.seed, self.guarded = seed, guarded

    def faults(self, candidate: Candidate) -> list[str]:
        return candidate.problems

    def refusal(self, read: Act, candidate: Candidate) -> str | None:
        if not candidate.problems:
            return None
        return f"the corpus has no sentence for this act; add a row for {format_act(read.type, read.items)}"

    def notices(self) -> list[str]:
        return (
            []
            if self.guarded
            else ["this run may print another act's sentence; fitting it again makes it safer"]
        )

    def _described(self, inputs: Sequence[Act], n: int) -> list[list[Candidate]]:
        foreign = (key_of(self.codec.meaning(act, strict=False)) not in self.groups for act in inputs)
        return [
            [Candidate(text, None, [ANOTHER_ACTS] * (other and self.guarded)) for text in texts]
            for texts, other in zip(self.lines(inputs, n), foreign, strict=True)
        ]

    def _candidates(self, meanings: Sequence[Meaning], n: int) -> list[list[Sentence]]:
        rng = random.Random(self.seed)
        groups = (self.groups[self.nearest(meaning)] for meaning in meanings)
        return [rng.sample(group, min(n, len(group))) for group in groups]

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "seed": self.seed, "guarded": self.guarded}

    @classmethod
    def _restore(cls, data: Any) -> Self:
        return cls(*cls._restore_memory(data), int(data["seed"]), bool(data["guarded"]))
