"""Generation from rules that a person has written."""

import re
from collections.abc import Sequence
from typing import Any, Self

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.baselines.base import ActBaseline
from rnnlg_cuda.families.acts.baselines.rules import VARIABLE, Rule, act_type, open_entries, parse_rules
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.normaliser import normalise
from rnnlg_cuda.families.acts.text.notation import Act, Item, format_act
from rnnlg_cuda.text.articles import repeats_stop

Filled = tuple[Rule, dict[str, str]]


class Template(ActBaseline):
    """Rules that say a whole act are its alternatives. Failing those, several rules say a part each."""

    def __init__(self, text: str, benchmark: bool, origin: str = "the saved rules") -> None:
        self.text, self.benchmark = text, benchmark
        self.codec = Codec("benchmark" if benchmark else "plain")
        self._rules: dict[str, list[Rule]] = {}
        for rule in sorted(parse_rules(text, origin), key=lambda rule: -rule.literals):
            self._rules.setdefault(act_type(rule.act.type), []).append(rule)

    def ontology(self) -> tuple[list[str], list[str]]:
        acts = [rule.act for rules in self._rules.values() for rule in rules]
        types = {name for act in acts for name in act.type.split("@")}
        return sorted(types), sorted({item.slot for act in acts for item in act.items})

    def sentences(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        outputs = []
        for act in acts:
            plans, missing = self._plan(act.type, act.items)
            if strict and missing:
                raise InputError(f"no rule says {', '.join(missing)}")
            texts = (_write(plan, tokenised=self.benchmark and not readable) for plan in plans)
            outputs.append(list(dict.fromkeys(texts))[:n])
        return outputs

    def _unknown(self, read: Act) -> list[str]:
        return self._plan(read.type, read.items)[1]

    def _plan(self, name: str, items: Sequence[Item]) -> tuple[list[list[Filled]], list[str]]:
        """Alternative sequences of rules, and what they leave unsaid."""
        rules = self._rules.get(act_type(name), [])
        matches = [(rule, *match) for rule in rules if (match := rule.match(items))]
        whole = [[(rule, values)] for rule, used, values in matches if len(used) == len(items)]
        if whole:
            return whole, []

        plan: list[Filled] = []
        missing: list[str] = []
        if parts := _parts(name, items):
            for part in parts:
                plans, unsaid = self._plan(*part)
                plan += plans[0]
                missing += unsaid
            return [plan], missing

        left = set(range(len(items)))
        chosen = []
        while matches := [match for match in matches if match[1] & left]:
            chosen.append(max(matches, key=lambda match: (len(match[1] & left), -len(match[1]))))
            left -= chosen[-1][1]
        plan = [(rule, values) for rule, _, values in sorted(chosen, key=lambda match: min(match[1]))]
        for index in sorted(left):
            slot, value, _ = items[index]
            spoken = open_entries([items[index]])[0].token
            missing.append(f"{name}({slot}=$V)" if spoken else format_act(name, (Item(slot, value),)))
        return [plan], missing if items else [f"{name}()"]

    def to_json(self) -> dict[str, Any]:
        return {"rules": self.text, "benchmark": self.benchmark}

    @classmethod
    def _restore(cls, data: Any) -> Self:
        return cls(data["rules"], bool(data["benchmark"]))


def _parts(name: str, items: Sequence[Item]) -> list[tuple[str, list[Item]]]:
    """Joined acts one by one, or a comparison thing by thing. Nothing for any other act."""
    if "@" in name:
        return [
            (part, [Item(slot, value) for slot, value, under in items if under == (part if position else "")])
            for position, part in enumerate(name.split("@"))
        ]
    things = [entry.thing for entry in open_entries(items)]
    return [
        (name, [item for item, owner in zip(items, things, strict=True) if owner in (thing, None)])
        for thing in sorted({thing for thing in things if thing is not None})
    ]


def _write(plan: Sequence[Filled], tokenised: bool) -> str:
    if not tokenised:
        return " ".join(_filled(rule.sentence, values) for rule, values in plan)
    # Values wait behind placeholders, since the benchmark normalises sentences but never values.
    waiting: list[str] = []
    sentences = []
    for rule, values in plan:
        places = {name: f"value_{len(waiting) + index}_" for index, name in enumerate(values)}
        waiting += values.values()
        sentences.append(_filled(rule.sentence, places))
    text = normalise(" ".join(sentences).rstrip(".?! "))
    return re.sub(r"value_(\d+)_", lambda match: waiting[int(match[1])], text)


def _filled(sentence: str, values: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        text, after = values.get(match[1] or match[2], "$"), match["after"]
        return text if repeats_stop(after, text) else text + after

    return re.sub(rf"(?:{VARIABLE.pattern})(?P<after>[.。]?)", value, sentence)
