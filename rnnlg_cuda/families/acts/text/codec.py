"""The one object between text and numbers: acts to meanings, sentences to ids, and ids back to sentences."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.checker.reading import COPIED, Checker, fold
from rnnlg_cuda.families.acts.support.evidence import Evidence
from rnnlg_cuda.families.acts.text import comparison, prose, protocol, saved
from rnnlg_cuda.families.acts.text.agreement import Agreement
from rnnlg_cuda.families.acts.text.entries import Entry, entries, plain_value, special_class, unlisted
from rnnlg_cuda.families.acts.text.meaning import Claim, Meaning, SlotErrors
from rnnlg_cuda.families.acts.text.normaliser import normalise, rejoined
from rnnlg_cuda.families.acts.text.notation import ASKED, Act, Example, Item
from rnnlg_cuda.families.acts.text.ontology import NO_ITEMS, Ontology, is_slot_token
from rnnlg_cuda.families.acts.text.verbatim import find_values, list_slots, tidy, verbatim_slots
from rnnlg_cuda.text.characters import Splitter
from rnnlg_cuda.text.vocabulary import EOS, Sizes, Vocabulary

Style = Literal["benchmark", "plain"]

# These hold a space, which no slot's name can.
DOMAIN_SLOT, TYPE_SLOT = "domain word", "act type"


@dataclass(frozen=True)
class Codec:
    """A vocabulary and an ontology, with the rules of one style of text.

    The `benchmark` style follows the RNNLG protocol. The `plain` style keeps text as it was written.
    """

    style: Style
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    ontology: Ontology = field(default_factory=Ontology)
    verbatim: frozenset[str] = frozenset()
    """Slots whose values are replaced by slot tokens. Each value of any other slot is a feature."""
    domains: dict[str, list[str]] = field(default_factory=dict)
    """The benchmark domains trained on, the latest last, each with its slots."""
    marks_domain: bool = False
    """Whether the domain is a feature, as it is for a model trained on several at once."""
    toolkit: bool = False
    """Whether repeated slots are treated as the original toolkit's models expect."""
    lists: frozenset[str] = frozenset()
    """Slots whose values are lists, each member of which is a fact."""
    joins: bool = False
    """Whether each type of a joined act is a feature. Otherwise each combination is a type of its own."""
    checker: Checker | None = None
    subjects: dict[str, list[str]] = field(default_factory=dict)
    """For each act type that describes one thing, the commonest first, the slots that most of them copy."""
    agreement: Agreement = field(default_factory=Agreement)
    evidence: Evidence | None = None
    """What the corpus supports. Without it, a sentence with a fault is printed with a warning."""

    @classmethod
    def fit(
        cls, examples: Sequence[Example], style: Style, min_count: int = 2, compose: bool = False
    ) -> "Codec":
        """Learn from training examples. Words seen fewer than `min_count` times become `<unk>`.

        With `compose`, lists and joined acts are taken apart.
        """
        several = len({example.act.domain for example in examples} - {None}) > 1
        return cls(
            style,
            marks_domain=several and style == "benchmark",
            lists=list_slots(examples) if compose and style == "plain" else frozenset(),
            joins=compose and any("@" in example.act.type for example in examples),
        ).extended(examples, min_count)

    @classmethod
    def from_toolkit(cls, tokens: Iterable[str], feature_lines: Iterable[str], domain: str) -> "Codec":
        """The codec of a model saved by the original toolkit, from its `vocab` and `feat_template.txt`."""
        ontology = saved.toolkit_ontology(feature_lines)
        codec = cls(
            "benchmark",
            Vocabulary(tokens),
            ontology,
            frozenset(slot for slot, value_class in ontology.features if value_class == "_1"),
            {domain: list(ontology.slots)},
            toolkit=True,
        )
        return codec._checked()

    def extended(self, examples: Sequence[Example], min_count: int = 2) -> "Codec":
        """A codec that also knows these examples. Existing ids, and how known slots are treated, stay."""
        domains = dict(self.domains)
        if self.style == "benchmark":
            items = {(example.act.domain, item) for example in examples for item in example.act.items}
            spoken = {item.slot for _, item in items if not special_class(item.value)}
            for domain in dict.fromkeys(example.act.domain for example in examples):
                if domain:
                    slots = {item.slot for owner, item in items if owner == domain}
                    domains[domain] = sorted(slots.union(domains.pop(domain, ())))
        else:
            known = ((slot, value_class.partition(" (")[0]) for slot, value_class in self.ontology.features)
            worded = {slot for slot, value in known if not special_class(value)}
            spoken = verbatim_slots(examples, self.lists) - worded
        codec = replace(self, verbatim=self.verbatim | spoken, domains=domains)

        counts: Counter[str] = Counter()
        features: set[tuple[str, str]] = set()
        slot_tokens: set[str] = set()
        for example in examples:
            listed = codec.entries(example.act)
            counts.update(codec._tokens(example.text, listed))
            features.update(codec._features(example.act, listed))
            slot_tokens.update(entry.token for entry in listed if entry.token)
        words = slot_tokens.union(word for word, count in counts.items() if count >= min_count)
        return replace(
            codec,
            vocabulary=self.vocabulary.extended(sorted(words, key=lambda word: (-counts[word], word))),
            ontology=self.ontology.extended({name for e in examples for name in self.types(e.act)}, features),
        )

    @cached_property
    def restricted(self) -> tuple[int, ...]:
        """The slot tokens that may be said only when owed."""
        return tuple(index for index, token in enumerate(self.vocabulary.tokens) if self._is_owed(token))

    @cached_property
    def restricted_set(self) -> frozenset[int]:
        return frozenset(self.restricted)

    @cached_property
    def words(self) -> list[str]:
        """The vocabulary, as the checker reads it."""
        return list(map(fold, self.vocabulary.tokens))

    @cached_property
    def slots(self) -> list[str]:
        return [slot for slot in self.ontology.slots if slot not in (NO_ITEMS[0], DOMAIN_SLOT, TYPE_SLOT)]

    def knows(self, item: Item) -> bool:
        """Whether training saw the item, in any act. Each member of a list counts alone."""
        listed = (entries([one], self.verbatim)[0] for one in unlisted([Item(*item[:2])], self.lists))
        return all((entry.slot, entry.value_class) in self._feature_ids for entry in listed)

    def slot_of(self, token: int) -> str:
        return self.words[token].split("_")[1].lower()

    @property
    def sizes(self) -> Sizes:
        known, V = self.ontology, len(self.vocabulary)
        return Sizes(V, len(known.types), len(known.features), len(known.slots), len(known.classes))

    def meaning(self, act: Act, strict: bool = True) -> Meaning:
        """The act as ids. What training lacked is an `InputError` if `strict`, and otherwise left out."""
        listed = self.entries(act)
        if strict and (problems := self._problems(act, listed)):
            name, known = problems[0]
            raise unknown(name, known)

        closes = dict.fromkeys(self._features(act, listed), (-1, 0))
        counts: Counter[str] = Counter()
        for entry in listed:
            if entry.token and entry.token in self.vocabulary:
                counts[entry.token] += 1
                token = self.vocabulary.lookup(entry.token)
                # The toolkit's H-LSTM was trained to close all of a counted slot's values at its first
                # mention, and never to close another slot's.
                if not self.toolkit or token in self._counted:
                    closes[entry.slot, entry.value_class] = token, 1 if self.toolkit else counts[entry.token]
        known_pairs = sorted(closes.keys() & self._feature_ids.keys())
        ids = [self._feature_ids[pair] for pair in known_pairs]
        owed = [(self.vocabulary.lookup(token), n) for token, n in counts.items() if self._is_owed(token)]
        benchmark = self.style == "benchmark"
        answered = [
            entry.slot
            for entry in listed
            if benchmark
            and entry.slot in protocol.KEYWORDS
            and special_class(entry.value) in protocol.BINARY_CLASSES
        ]
        first = self.types(act)[0]
        return Meaning(
            type=self.ontology.types.index(first) if first in self.ontology.types else -1,
            features=tuple(feature for feature, _, _ in ids),
            slots=tuple(slot for _, slot, _ in ids),
            classes=tuple(value_class for _, _, value_class in ids),
            owed=tuple(sorted(owed)),
            closes=tuple(closes[pair] for pair in known_pairs),
            keywords=tuple((slot, answered.count(slot)) for slot in sorted(set(answered))),
            scored=not (benchmark and act.type in protocol.UNSCORED_ACTS),
            comparison=comparison.describe(listed),
            claims=self.claims(act),
        )

    def types(self, act: Act) -> list[str]:
        return act.type.split("@") if self.joins else [act.type]

    def claims(self, act: Act) -> tuple[Claim, ...]:
        claims = [
            Claim((e.slot, COPIED)) if e.token else Claim((e.slot, plain_value(e.value)), e.thing)
            for e in self.entries(act)
        ]
        # Several answers for one thing, as in `select(dogs=yes;dogs=no)`, ask a question.
        answers = Counter((slot, thing) for (slot, value), thing in set(claims) if special_class(value))
        claims = [
            Claim((slot, ASKED if special_class(value) and answers[slot, thing] > 1 else value), thing)
            for (slot, value), thing in claims
        ]
        claims += [Claim((TYPE_SLOT, name)) for name in self.types(act) if self.joins]
        return tuple(sorted(dict.fromkeys(claims), key=lambda claim: (claim.fact, claim.thing or 0)))

    def folded(self, example: Example) -> list[str]:
        """The example's delexicalised words, as the checker reads them."""
        return list(map(fold, self.delexicalise(example)))

    def phrase(self, text: str) -> tuple[str, ...]:
        return tuple(map(fold, self._tokens(text, [])))

    def unseen(self, act: Act) -> list[str]:
        """The parts of the act that training lacked, in words."""
        return [name for name, _ in self._problems(act, self.entries(act))]

    def delexicalise(self, example: Example) -> list[str]:
        """The example's tokens, with slot tokens for its values. Rare words are still themselves."""
        return self._tokens(example.text, self.entries(example.act))

    def encode(self, example: Example) -> list[int]:
        """The example's delexicalised ids, without boundary tokens."""
        return list(map(self.vocabulary.lookup, self.delexicalise(example)))

    def realise(self, act: Act, ids: Iterable[int]) -> str:
        """The sentence to be scored: tokenised and lower-case for the benchmark, otherwise ordinary text."""
        return self.written(act, *self.filled(act, ids, False), False)

    def readable(self, act: Act, ids: Iterable[int]) -> str:
        """The sentence to be shown: capitalised and punctuated, with each value exactly as given."""
        return self.written(act, *self.filled(act, ids, True), True)

    def filled(self, act: Act, ids: Iterable[int], readable: bool) -> tuple[list[str], dict[int, str]]:
        """A model's tokens, made to suit the act's values, and the value at each slot token's place."""
        tokens = self._words(ids)
        if self.style == "benchmark" and not readable:
            return tokens, comparison.fill(tokens, self.entries(act))
        given = self.values(act, tokens)
        if self.checker:
            tokens, given = undoubled(tokens, given)
        return self.agreement(tokens, given), given

    def written(self, act: Act, tokens: list[str], given: dict[int, str], readable: bool) -> str:
        if self.style == "plain":
            return prose.detokenise(
                prose.closed(tokens, self._stop) if readable else tokens, given, self.english
            )
        domain = self._domain(act) or protocol.TYPE_TOKEN
        given = {place: domain for place, token in enumerate(tokens) if token == protocol.TYPE_TOKEN} | given
        if not readable:
            return " ".join(given.get(place, token) for place, token in enumerate(tokens))
        words, values = rejoined(tokens, given)
        return prose.detokenise(prose.closed(words), values, english=True)

    def slot_errors(self, meaning: Meaning, ids: Sequence[int]) -> SlotErrors:
        """Errors in a delexicalised candidate. `total` adds yes/no keywords and misplaced attributes."""
        if not meaning.scored:
            return SlotErrors(0, 0, 0)
        counted, keywords = self._counted, self.keywords
        tokens = {token: count for token, count in meaning.owed if token in counted}
        answers = dict(meaning.keywords)
        slots = sum(tokens.values()) + sum(answers.values())
        for token in filter(self._watched.__contains__, ids):
            if token in counted:
                tokens[token] = tokens.get(token, 0) - 1
            else:
                answers[keywords[token]] = answers.get(keywords[token], 0) - 1
        categorical = sum(map(abs, tokens.values()))
        total = categorical + sum(map(abs, answers.values()))
        if meaning.comparison:
            total += comparison.misplaced(self._words(ids), meaning.comparison, self.style == "benchmark")
        return SlotErrors(slots, total, categorical)

    def owing_keywords(self, meaning: Meaning) -> Meaning:
        """The meaning, also owing the commonest keyword of each yes/no slot that the benchmark checks."""
        commonest = {slot: token for token, slot in sorted(self.keywords.items(), reverse=True)}
        keywords = [(commonest[slot], count) for slot, count in meaning.keywords if slot in commonest]
        return replace(meaning, owed=(*meaning.owed, *keywords))

    def to_json(self) -> dict[str, Any]:
        """Lists, strings and booleans, ready for `json.dump`."""
        return {
            "style": self.style,
            "tokens": list(self.vocabulary.tokens),
            "types": list(self.ontology.types),
            "features": [list(pair) for pair in self.ontology.features],
            "slots": list(self.ontology.slots),
            "classes": list(self.ontology.classes),
            "verbatim": sorted(self.verbatim),
            "domains": [[domain, *slots] for domain, slots in self.domains.items()],
            "marks_domain": self.marks_domain,
            "toolkit": self.toolkit,
            "lists": sorted(self.lists),
            "joins": self.joins,
            "checker": self.checker and self.checker.to_json(),
            "subjects": [[name, *slots] for name, slots in self.subjects.items()],  # their order matters
            "agreement": self.agreement.to_json(),
            "evidence": self.evidence and self.evidence.to_json(),
        }

    @classmethod
    def from_json(cls, data: Any) -> "Codec":
        saved.check_fields(data)
        pairs = [(slot, value_class) for slot, value_class in data["features"]]
        return cls(
            data["style"],
            Vocabulary(data["tokens"]),
            Ontology(data["types"], pairs, data["slots"], data["classes"]),
            frozenset(data["verbatim"]),
            {domain: slots for domain, *slots in data["domains"]},
            data["marks_domain"],
            data["toolkit"],
            frozenset(map(str, data["lists"])),
            bool(data["joins"]),
            data["checker"] and Checker.from_json(data["checker"]),
            {name: slots for name, *slots in data["subjects"]},
            Agreement.from_json(data["agreement"]),
            data["evidence"] and Evidence.from_json(data["evidence"]),
        )._checked()

    def _checked(self) -> "Codec":
        saved.check_consistent(self.vocabulary.tokens, self.ontology)
        return self

    def entries(self, act: Act) -> list[Entry]:
        return _act_entries(
            act, self.style == "benchmark", self.verbatim, not self.toolkit, self.lists, self.joins
        )

    def _features(self, act: Act, listed: Sequence[Entry]) -> list[tuple[str, str]]:
        pairs = [(entry.slot, entry.value_class) for entry in listed] or [NO_ITEMS]
        pairs += [(TYPE_SLOT, name) for name in self.types(act) if self.joins]
        return [*pairs, (DOMAIN_SLOT, self._domain(act) or "none")] if self.marks_domain else pairs

    def _domain(self, act: Act) -> str | None:
        """The act's own domain word, or the trained domain that suits it best, the latest on ties."""
        if act.domain or not self.domains:
            return act.domain

        def suitability(domain: str) -> int:
            known = self.domains[domain]
            return sum((slot in known) + (slot == "type" and value == domain) for slot, value, _ in act.items)

        return max(reversed(self.domains), key=suitability)

    def _tokens(self, text: str, listed: Sequence[Entry]) -> list[str]:
        spoken = [(entry.token, entry.value) for entry in listed if entry.token]
        if self.style == "benchmark":
            return protocol.delexicalise(normalise(text), spoken).split()
        text = tidy(text)
        spans = find_values(text, [value for _, value in spoken])
        return prose.tokenise(text, [(start, end, spoken[i][0]) for start, end, i in spans], self._splitter)

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(prose.TOKEN, map(prose.bare, self.vocabulary.tokens))

    @cached_property
    def _stop(self) -> str:
        return prose.full_stop(self.vocabulary.tokens)

    def _words(self, ids: Iterable[int]) -> list[str]:
        return [self.vocabulary.tokens[index] for index in ids if index != EOS]

    def values(self, act: Act, tokens: Sequence[str]) -> dict[int, str]:
        """The value at each slot token's position. A token said too often repeats its latest value."""
        values = comparison.fill(tokens, self.entries(act))
        latest: dict[str, str] = {}
        for place, token in enumerate(tokens):
            if place in values:
                latest[token] = values[place]
            elif token in latest:
                values[place] = latest[token]
        return values

    def _problems(self, act: Act, listed: Sequence[Entry]) -> list[tuple[str, list[str]]]:
        """Each unknown part of the act, with the known ones that could take its place."""
        problems = []
        slots = self.slots
        for name in self.types(act):
            if name not in self.ontology.types:
                problems.append((f"the act type {name!r}", self.ontology.types))
        if not listed and NO_ITEMS not in self._feature_ids:
            problems.append(("acts without slots", slots))
        for entry in listed:
            unsayable = entry.token and entry.token not in self.vocabulary
            if entry.slot not in slots:
                problems.append((f"the slot {entry.slot!r}", slots))
            elif unsayable or (entry.slot, entry.value_class) not in self._feature_ids:
                known = [_shown(*pair) for pair in self.ontology.features if pair[0] == entry.slot]
                problems.append((_shown(entry.slot, entry.value_class), known))
        return problems

    def _is_owed(self, token: str) -> bool:
        return is_slot_token(token) and not (self.style == "benchmark" and token == protocol.TYPE_TOKEN)

    @cached_property
    def _feature_ids(self) -> dict[tuple[str, str], tuple[int, int, int]]:
        slots = {name: index for index, name in enumerate(self.ontology.slots)}
        classes = {name: index for index, name in enumerate(self.ontology.classes)}
        return {pair: (i, slots[pair[0]], classes[pair[1]]) for i, pair in enumerate(self.ontology.features)}

    @cached_property
    def _counted(self) -> frozenset[int]:
        """The slot tokens whose errors count. The benchmark overlooks `processor`."""
        overlooked = self.vocabulary.lookup("SLOT_PROCESSOR") if self.style == "benchmark" else None
        return frozenset(index for index in self.restricted if index != overlooked)

    @cached_property
    def keywords(self) -> dict[int, str]:
        """The tokens by which the benchmark finds a yes/no slot, and that slot."""
        lists = protocol.KEYWORDS if self.style == "benchmark" else {}
        known = self.vocabulary
        return {known.lookup(word): slot for slot, words in lists.items() for word in words if word in known}

    @cached_property
    def _watched(self) -> frozenset[int]:
        return self._counted.union(self.keywords)

    @cached_property
    def english(self) -> bool:
        return sum(word in self.vocabulary for word in ("the", "is", "and", "you", "with", "it")) >= 2


@lru_cache(maxsize=1)  # an act's several outputs are realised one after another
def _act_entries(
    act: Act, benchmark: bool, verbatim: frozenset[str], compare: bool, lists: frozenset[str], joins: bool
) -> list[Entry]:
    items: Sequence[Item] = act.items
    if benchmark and act.domain:
        items = [Item(slot, protocol.bare_value(value), under) for slot, value, under in items]
    if joins:
        items = [Item(slot, value) for slot, value, _ in items]
    return entries(items, verbatim, compare, lists)


def undoubled(tokens: Sequence[str], values: dict[int, str]) -> tuple[list[str], dict[int, str]]:
    """Without a word that the value beside it already has, as in "soul food food"."""
    doubled = set()
    for place, value in values.items():
        words = value.lower().split() or [""]
        for at, word in (place - 1, words[0]), (place + 1, words[-1]):
            if 0 <= at < len(tokens) and tokens[at].lower() == word:
                doubled.add(at)
    kept = [place for place in range(len(tokens)) if place not in doubled]
    return [tokens[at] for at in kept], {new: values[old] for new, old in enumerate(kept) if old in values}


def unknown(name: str, known: Sequence[str]) -> InputError:
    shown = ", ".join(known[:40]) + (", ..." if len(known) > 40 else "")
    return InputError(f"the model does not know {name}; it knows {shown or 'none'}")


def _shown(slot: str, value_class: str) -> str:
    """A feature as a person would write it."""
    if not value_class.startswith("_"):
        return f"{slot}={value_class}"
    number, _, rest = value_class[1:].partition(" ")
    return f"{slot}=<{'any value' if number == '1' else f'value number {number}'}> {rest}".strip()
