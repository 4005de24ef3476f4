"""A trainable sentence planner (Walker et al. 2002): it samples plans for an act, and a ranker chooses.

The paper's ranker learns from people's ratings. There are none here, so a plan's rating is its sentence BLEU
against the act's references. The ranker is linear in the plan's operations and word n-grams.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from random import Random
from typing import Any, Self

import numpy as np

from rnnlg_cuda.families.acts.baselines.base import ActBaseline
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.entries import Entry
from rnnlg_cuda.families.acts.text.notation import Act, Example
from train.families.acts.baselines.clauses import Clauses, fact_of
from train.families.acts.baselines.plans import Plan, sample_plan
from train.families.acts.corpus import Corpus
from train.families.acts.options import PlannerOptions
from train.scoring.bleu import References, sentence_bleu

MOST_ACTS, RATED = 1000, 40  # acts that the ranker learns from, and plans for each
EPOCHS, RATE = 4, 0.05
SHARPNESS = 20  # the ranker's target is the softmax of so many times the ratings


def features(plan: Plan) -> Counter[str]:
    words = ("<s>", *map(str.lower, plan.words))
    found = Counter(" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1))
    found.update(f"{operation}:{slot}" for operation, slot in plan.steps)
    found.update(f"{a[0]}>{b[0]}" for a, b in pairwise(plan.steps))
    found.update(f"{a[1]}>{b[1]}" for a, b in pairwise(plan.steps))
    return found


def learn_ranker(rated: Sequence[tuple[Sequence[Plan], Sequence[float]]], rng: Random) -> dict[str, float]:
    """Listwise cross-entropy (Cao et al. 2007), by AdaGrad."""
    numbers: dict[str, int] = {}
    lists = []
    for plans, ratings in rated:
        counted = list(map(features, plans))
        names = list(dict.fromkeys(name for one in counted for name in one))
        x = np.array([[one.get(name, 0) for name in names] for one in counted], np.float32)
        columns = np.array([numbers.setdefault(name, len(numbers)) for name in names])
        lists.append((columns, x, _softmax(SHARPNESS * np.array(ratings))))
    weights, squares = np.zeros(len(numbers)), np.full(len(numbers), 0.01)
    for _ in range(EPOCHS):
        for columns, x, target in rng.sample(lists, len(lists)):
            gradient = (_softmax(x @ weights[columns]) - target) @ x
            squares[columns] += gradient**2
            weights[columns] -= RATE * gradient / np.sqrt(squares[columns])
    return {name: weight for name, weight in zip(numbers, weights.round(4).tolist(), strict=True) if weight}


def _softmax(x: np.ndarray) -> np.ndarray:
    return (e := np.exp(x - x.max())) / e.sum()


def _key(name: str, listed: Sequence[Entry]) -> str:
    """Acts that differ only in copied values share their plans."""
    return repr([name, *((fact_of(entry), entry.thing) for entry in listed)])


def _plans(clauses: Clauses, name: str, listed: Sequence[Entry], count: int, seed: int) -> list[Plan]:
    rng = Random(f"{seed} {_key(name, listed)}")
    return list(
        {(plan := sample_plan(clauses, name, listed, rng)).words: plan for _ in range(count)}.values()
    )


class Planner(ActBaseline):
    def __init__(
        self, codec: Codec, clauses: Clauses, weights: Mapping[str, float], options: PlannerOptions, seed: int
    ) -> None:
        self.codec, self.clauses, self.weights, self.options, self.seed = (
            codec,
            clauses,
            weights,
            options,
            seed,
        )

    @classmethod
    def fit(cls, corpus: Corpus, options: PlannerOptions, seed: int) -> Self:
        examples = corpus.train + corpus.valid if options.use_valid else corpus.train
        codec, rng = Codec.fit(examples, corpus.style, min_count=1), Random(seed)
        clauses, groups = Clauses.fit(codec, examples), defaultdict[str, list[Example]](list)
        for example in examples:
            groups[_key(example.act.type, codec.entries(example.act))].append(example)
        rated = []
        for group in rng.sample(list(groups.values()), min(len(groups), MOST_ACTS)):
            plans = _plans(clauses, group[0].act.type, codec.entries(group[0].act), RATED, seed)
            references = References([word.lower() for word in codec.delexicalise(e)] for e in group)
            if len(plans) > 1:
                rated.append(
                    (plans, [sentence_bleu([w.lower() for w in p.words], references) for p in plans])
                )
        return cls(codec, clauses, learn_ranker(rated, rng), options, seed)

    def ranked(self, name: str, listed: Sequence[Entry]) -> list[Plan]:
        plans = _plans(self.clauses, name, listed, self.options.plans, self.seed)
        return sorted(plans, key=lambda p: -sum(self.weights.get(f, 0) * n for f, n in features(p).items()))

    def sentences(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        found: dict[str, list[Plan]] = {}
        keys = []
        for act in acts:
            if strict:
                self.codec.meaning(act, strict=True)
            keys.append(key := _key(act.type, listed := self.codec.entries(act)))
            found[key] = found.get(key) or self.ranked(act.type, listed)[:n]
        # A plan may join its clauses with words that the corpus lacks.
        words = (word for plans in found.values() for plan in plans for word in plan.words)
        codec = replace(self.codec, vocabulary=self.codec.vocabulary.extended(words))
        write = codec.readable if readable else codec.realise
        return [
            [write(act, map(codec.vocabulary.lookup, plan.words)) for plan in found[key]]
            for act, key in zip(acts, keys, strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        own = {"weights": self.weights, "options": asdict(self.options), "seed": self.seed}
        return {"codec": self.codec.to_json(), "clauses": self.clauses.to_json()} | own

    @classmethod
    def _restore(cls, data: Any) -> Self:
        weights = {name: float(weight) for name, weight in data["weights"].items()}
        parts = Codec.from_json(data["codec"]), Clauses.from_json(data["clauses"]), weights
        return cls(*parts, PlannerOptions(**data["options"]), int(data["seed"]))
