"""BAGEL (Mairesse et al. 2010): a dynamic Bayesian network over semantic stacks and their phrases.

A stack is an act type, perhaps a slot, and perhaps its value. Each of the act's values is a mandatory stack,
and the others may stand between those. One Viterbi search orders the stacks, and a second words them:

    P(s_t | s_{t-1}, s_{t-2})        P(r_t | s_t, r_{t-1}, s_{t-1}, s_{t+1})

Both back off to a stack's tail, which is the stack without its value.
"""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple, Self

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.baselines.base import ActBaseline
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Act, Item
from rnnlg_cuda.text.articles import before_value
from train.families.acts.aligned import ANY, Aligned, Phrase, value_key, with_value
from train.families.acts.baselines.backoff import Backoff
from train.families.acts.corpus import Corpus
from train.families.acts.options import BagelOptions

MOST_BETWEEN = 3  # stacks between two mandatory ones
PHRASES_KEPT = 5  # at each step of the second search


class Stack(NamedTuple):
    type: str
    slot: str = ""
    value: str = ""

    @property
    def tail(self) -> "Stack":
        """Every value becomes the same one."""
        return self._replace(value=self.value and "+")


EDGE = Stack("")  # before a sentence, and after it
Stacks = tuple[Stack, ...]
Utterance = tuple[str, tuple[Phrase, ...]]  # with its act's type


def _order_contexts(before: Stacks, owed: Stacks) -> list[Hashable]:
    """They also tell whether anything is still owed, and whether the latest stack's slot is."""
    older, last = (stack.tail for stack in (EDGE, EDGE, *before)[-2:])
    state = bool(owed), any(stack.slot == last.slot for stack in owed)
    return [(older, last, state), (last, state), state[0]]


def _phrase_contexts(stacks: Stacks, t: int, last: str) -> list[Hashable]:
    before, own, after = (EDGE, *stacks, EDGE)[t : t + 3]
    return [
        (own, last, before, after),
        (own, last, after.tail),
        (own, before.tail, after.tail),
        (own, after.tail),
        own,
    ]


def _without(owed: Stacks, stack: Stack) -> Stacks:
    return owed[: (i := owed.index(stack))] + owed[i + 1 :] if stack in owed else owed


def _bare(words: str) -> str:
    """Without the full stop that ends a sentence, which is put back at the end of each output."""
    return re.sub(r"(?<=\S)\s*\.$", "", words)


class Bagel(ActBaseline):
    def __init__(self, utterances: Sequence[Utterance], silent: Sequence[str], options: BagelOptions) -> None:
        """`silent` are the items, as slot=value, that the sentences leave unsaid."""
        self.codec, self.utterances, self.silent, self.options = Codec("plain"), utterances, silent, options
        self._order, self._wording = Backoff(), Backoff()
        self._phrases: dict[Stack, dict[str, None]] = defaultdict(dict)
        for name, phrases in utterances:
            stacks = tuple(Stack(name, slot, value) for slot, value, _ in phrases)
            words = ["", *(_bare(phrase.words) for phrase in phrases)]
            for t, stack in enumerate((*stacks, EDGE)):
                self._order.add(
                    _order_contexts(stacks[:t], tuple(s for s in stacks[t:] if s.value)), stack.tail
                )
            for t, stack in enumerate(stacks):
                self._wording.add(_phrase_contexts(stacks, t, words[t]), words[t + 1])
                self._phrases[stack][words[t + 1]] = None

    @classmethod
    def fit(cls, corpus: Corpus, options: BagelOptions, seed: int) -> Self:
        """The search is deterministic. The seed only chooses the corpus's fold."""
        given = corpus.train + corpus.valid if options.use_valid else corpus.train
        if len(examples := [e for e in given if isinstance(e, Aligned)]) < len(given):
            raise InputError(
                "bagel learns from sentences whose phrases are aligned with the act, and those of "
                f"{corpus.name} are not; use --data bagel or a file in its format, or another model"
            )
        spoken = Counter[str]()
        for example in examples:
            said = {(p.slot, p.value) for p in example.phrases}
            for slot, value, _ in example.act.items:
                spoken[f"{slot}={value_key(value)}"] += (
                    1 if {(slot, ANY), (slot, value_key(value))} & said else -1
                )
        silent = [item for item, balance in spoken.items() if balance < 0]
        return cls([(e.act.type, e.phrases) for e in examples], silent, options)

    def _stack(self, name: str, item: Item) -> Stack | None:
        """A value that training lacked takes the stack for names, or failing that is said as it is."""
        own, named = Stack(name, item.slot, value_key(item.value)), Stack(name, item.slot, ANY)
        if own in self._phrases:
            return own
        return named if any(stack[:2] == named[:2] for stack in self._phrases) else None

    def _items(self, act: Act) -> list[tuple[Stack | None, Item]]:
        said = (item for item in act.items if f"{item.slot}={value_key(item.value)}" not in self.silent)
        return [(self._stack(act.type, item), item) for item in said]

    def _unknown(self, read: Act) -> list[str]:
        if all(stack.type != read.type for stack in self._phrases):
            return [f"the act type {read.type!r}"]
        return [f"the slot {item.slot!r}" for stack, item in self._items(read) if stack is None]

    def sentences(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        search, outputs = cache(self._search), []
        for act in acts:
            if strict and (unknown := self._unknown(act)):
                raise InputError(f"the model does not know {unknown[0]}")
            values = [(stack, item.value) for stack, item in self._items(act) if stack]
            found = search(act.type, tuple(sorted(stack for stack, _ in values)))
            outputs.append(list(dict.fromkeys(_written(*one, values) for one in found))[:n] or [""])
        return outputs

    def _search(self, name: str, mandatory: Stacks) -> list[tuple[Stacks, tuple[str, ...]]]:
        scored = []
        for log_p, stacks in self._orders(name, mandatory):
            worded, phrases = self._worded(stacks)
            bonus = self.options.word_bonus * sum(len(phrase.split()) for phrase in phrases)
            scored.append((log_p + worded + bonus, stacks, phrases))
        return [(stacks, phrases) for _, stacks, phrases in sorted(scored, reverse=True)]

    def _orders(self, name: str, mandatory: Stacks) -> list[tuple[float, Stacks]]:
        """The likeliest sequences that hold each mandatory stack once. Paths merge where their last two
        stacks and their debts are the same, and each step keeps `beam` of them."""
        slots = dict.fromkeys(["", *(stack.slot for stack in mandatory)])
        between = [stack for slot in slots if (stack := Stack(name, slot)) in self._phrases]
        paths: list[tuple[float, Stacks, Stacks]] = [(0.0, (), mandatory)]
        finished = []
        while paths:
            best: dict[Hashable, tuple[float, Stacks, Stacks]] = {}
            for log_p, before, owed in paths:
                run = next((i for i, stack in enumerate(reversed(before)) if stack.value), len(before))
                # A slot's own phrases stand only beside its values.
                beside = {"", *(s.slot for s in (*owed, *before[len(before) - run - 1 :][:1]))}
                free = [s for s in between if s.slot in beside and (s,) != before[-1:] and run < MOST_BETWEEN]
                if before and before[-1].slot and not before[-1].value and not _follows_its_value(before):
                    options = [stack for stack in dict.fromkeys(owed) if stack.slot == before[-1].slot]
                else:
                    options = [*dict.fromkeys(owed), *free, *[EDGE] * (bool(before) and not owed)]
                events = list(dict.fromkeys(stack.tail for stack in (*owed, *between, EDGE)))
                p = dict(
                    zip(events, self._order.distribution(_order_contexts(before, owed), events), strict=True)
                )
                for stack in options:
                    path = log_p + math.log(p[stack.tail]), (*before, stack), _without(owed, stack)
                    if stack == EDGE:
                        finished.append((path[0], before))
                    elif (key := (path[1][-2:], path[2])) not in best or path > best[key]:
                        best[key] = path
            paths = heapq.nlargest(self.options.beam, best.values())
        return heapq.nlargest(self.options.candidates, finished)

    def _worded(self, stacks: Stacks) -> tuple[float, tuple[str, ...]]:
        paths: list[tuple[float, tuple[str, ...]]] = [(0.0, ("",))]
        for t, stack in enumerate(stacks):
            options = list(self._phrases.get(stack, [ANY]))
            best: dict[str, tuple[float, tuple[str, ...]]] = {}
            for log_p, said in paths:
                chances = self._wording.distribution(_phrase_contexts(stacks, t, said[-1]), options)
                for words, p in zip(options, chances, strict=True):
                    path = log_p + math.log(p), (*said, words)
                    best[words] = max(path, best.get(words, path))
            paths = heapq.nlargest(PHRASES_KEPT, best.values())
        return paths[0][0], paths[0][1][1:]

    def to_json(self) -> dict[str, Any]:
        """The phrases are smaller than their counts."""
        return {"utterances": self.utterances, "silent": self.silent, "options": asdict(self.options)}

    @classmethod
    def _restore(cls, data: Any) -> Self:
        utterances = [
            (name, tuple(Phrase(*map(str, p)) for p in phrases)) for name, phrases in data["utterances"]
        ]
        return cls(utterances, list(data["silent"]), BagelOptions(**data["options"]))


def _follows_its_value(stacks: Stacks) -> bool:
    """If the last stack does not, it must lead to one of its slot's values."""
    return len(stacks) > 1 and stacks[-2].slot == stacks[-1].slot


def _written(stacks: Stacks, phrases: Sequence[str], values: Sequence[tuple[Stack, str]]) -> str:
    left, words = list(values), list[str]()
    for stack, phrase in zip(stacks, phrases, strict=True):
        if stack.value == ANY:
            phrase = with_value(phrase, left.pop([own for own, _ in left].index(stack))[1])
        elif not words:
            phrase = phrase[0].upper() + phrase[1:]
        if words and stack.value:
            words[-1] = before_value(words[-1], phrase)
        words += phrase.split(" ")
    text = " ".join(filter(None, words)).rstrip(",")
    return text if text[-1] in ".?!" else text + "."
