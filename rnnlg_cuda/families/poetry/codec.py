"""Quatrains as token ids, with their characters' tones and their keywords."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.poetry.keywords import LINES, Planner
from rnnlg_cuda.families.poetry.rhymes import RHYMED, rhyme_classes
from rnnlg_cuda.text.lexicon import Lexicon, saved_vocabulary
from rnnlg_cuda.text.vocabulary import EOS, RESERVED, Ids, Sizes, Vocabulary

LINE_LENGTHS = (5, 7)
PATTERNS = 8  # regulated patterns kept for each line length
UNSURE = "○"
TONES = {"平": 1, "仄": 2, UNSURE: 4}  # level, oblique, and either or unknown, as bits


class Poem(NamedTuple):
    lines: tuple[str, ...]
    tones: tuple[str, ...] = ()
    title: str = ""


class Brief(NamedTuple):
    """What a line is written from."""

    keyword: Ids
    before: Ids  # the earlier lines, each closed by the boundary token
    length: int


@dataclass(frozen=True)
class VerseCodec:
    lexicon: Lexicon
    planner: Planner
    tones: str  # a key of TONES for each token
    patterns: list[str]  # of whole poems, the commonest first
    rhymes: tuple[str, ...] = ()  # the characters of each class

    @classmethod
    def fit(cls, poems: Sequence[Poem], min_count: int) -> "VerseCodec":
        lines = (line for poem in poems for line in poem.lines)
        lexicon = Lexicon(Vocabulary(), "characters").grown(lines, min_count, 10**6)
        heard: dict[str, Counter[str]] = defaultdict(Counter)
        for poem in poems:
            for character, tone in zip("".join(poem.lines), "".join(poem.tones), strict=False):
                heard[character][tone if tone in TONES else UNSURE] += 1
        tones = "".join(
            max(heard[t], key=heard[t].__getitem__, default=UNSURE) for t in lexicon.vocabulary.tokens
        )
        wholes = Counter(whole for poem in poems if set(whole := "".join(poem.tones)) == {"平", "仄"})
        patterns = [
            whole
            for length in LINE_LENGTHS
            for whole in [whole for whole, _ in wholes.most_common() if len(whole) == LINES * length][
                :PATTERNS
            ]
        ]
        verses, known = [poem.lines for poem in poems], lexicon.vocabulary
        return cls(lexicon, Planner.fit(verses, known), tones, patterns, tuple(rhyme_classes(verses, known)))

    @property
    def vocabulary(self) -> Vocabulary:
        return self.lexicon.vocabulary

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.vocabulary))

    @cached_property
    def kinds(self) -> np.ndarray:
        """Each token's tone as a bit. The reserved tokens have none."""
        return np.array([0] * len(RESERVED) + [TONES[tone] for tone in self.tones[len(RESERVED) :]])

    @cached_property
    def doubles(self) -> np.ndarray:
        """Whether each token, said twice, is a word."""
        return np.array([2 * token in self.planner.ranks for token in self.vocabulary.tokens])

    def brief(self, keyword: str, before: Sequence[str], length: int) -> Brief:
        earlier = tuple(token for line in before for token in (*self.lexicon.encode(line), EOS))
        return Brief(self.lexicon.encode(keyword), earlier, length)

    def rhyming(self, character: str) -> str:
        """The other characters of its class."""
        return next((group for group in self.rhymes if character in group), "").replace(character, "")

    def has_rhyme(self, lines: Sequence[str]) -> bool:
        first, second = (lines[line][-1] for line in RHYMED)
        return second in self.rhyming(first)

    def tones_of(self, text: str) -> str:
        return "".join(self.tones[token] for token in self.lexicon.encode(text))

    def to_json(self) -> dict[str, Any]:
        own = {"tokens": self.vocabulary.tokens, "tones": self.tones, "patterns": self.patterns}
        return own | asdict(self.planner) | {"rhymes": self.rhymes}

    @classmethod
    def from_json(cls, data: Any) -> "VerseCodec":
        if len(data["tones"]) != len(data["tokens"]) or not set(data["tones"]) <= set(TONES):
            raise InputError("its tones do not match its vocabulary")
        lexicon = Lexicon(saved_vocabulary(data["tokens"]), "characters")
        planner = Planner(dict(data["ranks"]), dict(data["related"]))
        rhymes = tuple(data["rhymes"])
        if not all(c in lexicon.vocabulary for c in "".join(rhymes)):
            raise InputError("its rhymes do not match its vocabulary")
        return cls(lexicon, planner, data["tones"], list(data["patterns"]), rhymes)
