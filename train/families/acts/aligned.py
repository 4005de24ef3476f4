"""Sentences whose phrases are aligned with their act, in the BAGEL corpus's format (Mairesse et al. 2010).

    ABSTRACT_DA = inform(name="X1",food=Chinese)
    -> "[name+X]X [food]serves [food+Chinese]Chinese [food]food []these days.";

`X` stands for any name. It is read as the value `Xname`, `Xnear`, `Xnear2` and so on, so that every model
can tell which is which.
"""

import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.notation import Act, Example, format_act, parse_act, slot_name
from train.families.acts.corpus import Corpus
from train.readers.demos import demo_notice
from train.readers.files import format_of, read_lines, read_text

FILE = "bagel/ACL10-inform-training.txt"
FOLDS = 10
ANY = "X"  # as a value, and in the words of its phrase


class Phrase(NamedTuple):
    """With no value, it leads to or from its slot's. With no slot either, it serves the act as a whole."""

    slot: str
    value: str
    words: str


@dataclass(frozen=True)
class Aligned(Example):
    phrases: tuple[Phrase, ...] = ()


def value_key(value: str) -> str:
    """`Cafe_food` and `cafe food` are one value."""
    return " ".join(value.replace("_", " ").lower().split())


def with_value(words: str, value: str) -> str:
    return re.sub(rf"\b{ANY}\b", lambda _: value, words, count=1)


def aligned(written: str, sentence: str) -> Aligned:
    act, items, names = parse_act(written), [], defaultdict[str, list[str]](list)
    for item in act.items:
        if re.fullmatch(rf"{ANY}\d*", item.value):
            item = item._replace(
                value=f"{ANY}{item.slot}{len(names[item.slot]) + 1 if names[item.slot] else ''}"
            )
            names[item.slot].append(item.value)
        items.append(item)
    phrases, texts, said = [], [], Counter[str]()
    for slot, value, words in re.findall(r"\[([^]+]*)\+?([^]]*)\]([^[]*)", "[]" + sentence):
        if not (words := " ".join(words.split())):
            continue
        slot, text = slot_name(slot), words
        if value == ANY:
            if not names[slot] or with_value(words, "") == words:
                raise InputError(f"[{slot}+{ANY}] needs an {ANY} in its words, and as that slot's value")
            text = with_value(words, names[slot][said[slot] % len(names[slot])])
            said[slot] += 1
        phrases.append(Phrase(slot, value if value == ANY else value_key(value), words))
        texts.append(text)
    if not phrases:
        raise InputError("the sentence is empty")
    named = Act(act.type, tuple(items), format_act(act.type, tuple(items)))
    return Aligned(named, " ".join(texts), phrases=tuple(phrases))


def is_aligned(path: Path) -> bool:
    return format_of(path) == ".txt" and bool(re.match(r"\s*(FULL|ABSTRACT)_DA\s*=", read_text(path)))


def read_aligned(path: Path) -> list[Aligned]:
    """A sentence belongs to the act on the line before it."""
    examples, act = [], None
    for number, line in enumerate(read_lines(path), 1):
        try:
            if found := re.fullmatch(r"(?:FULL|ABSTRACT)_DA\s*=(.*)", line):
                act = found[1]
            elif act and (found := re.fullmatch(r'->\s*"(.*)";?', line)):
                examples.append(aligned(act, found[1]))
            elif line:
                raise InputError('expected ABSTRACT_DA = an act, and then -> "its sentence";')
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return examples


def fold(name: str, examples: list[Aligned], seed: int, notices: list[str]) -> Corpus:
    """Seeds 1 to 10 test on each of ten folds by act, and validate on the next."""
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        groups[example.act.source].append(example)
    if len(groups) < FOLDS:
        raise InputError(f"{name}: too few distinct acts ({len(groups)}) for {FOLDS} folds")
    splits: list[list[Example]] = [[], [], []]
    for index, group in enumerate(random.Random(0).sample(list(groups.values()), len(groups))):
        splits[max(0, 2 - (index - seed) % FOLDS)] += group
    return Corpus(name, "plain", splits[0], splits[1], splits[2], notices)


def aligned_demo(seed: int) -> Corpus:
    rng, examples = random.Random(0), []
    for _ in range(200):
        food, price = rng.choice(["Thai", "Greek", "French"]), rng.choice(["cheap", "expensive"])
        worded = rng.choice({"cheap": ["low", "modest"], "expensive": ["high"]}[price])
        parts = {
            f"food={food}": f"[food]{rng.choice(['serving', 'that serves'])} [food+{food}]{food} [food]food",
            f"price={price}": f"[price]with [price+{price}]{worded} [price]prices",
            "area=X2": "[area]in the [area+X]X [area]area",
            "near=X3": f"[near]{rng.choice(['near', 'close to'])} [near+X]X",
        }
        kept = [item for item in parts if rng.random() < 0.6]
        sentence = " ".join(["[name+X]X []is a restaurant", *map(parts.__getitem__, kept)])
        examples.append(aligned(f"inform({';'.join(['name=X1', *kept])})", sentence + "."))
    return fold("demo", examples, seed, [demo_notice("aligned sentences")])
