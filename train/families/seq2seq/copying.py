"""What `--copy` learns from a corpus besides its pairs: which words are carried over, and where names end."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rnnlg_cuda.families.seq2seq.conditions import Conditions
from rnnlg_cuda.families.seq2seq.names import inside_words, is_wordlike, junction, settings
from rnnlg_cuda.text.turns import Turns
from train.families.seq2seq.metrics import exchanges

CARRIED = 0.9  # a word is carried over if this share of the sources that hold it have it in their target
HIDDEN = 0.5  # the share of pairs that are also learnt with words hidden, and of their carried words
PARTED = 0.1  # names end at a junction if the targets part its two sides this often
COMMON = 20  # the network learns what to do at a junction with a known token that occurs this often

Pairs = Sequence[tuple[Turns, str]]


def _carried(made: Conditions, pairs: Pairs) -> list[list[str]]:
    """For each pair, those of its source's words that are mostly carried over, and are here."""
    codec = made.codec
    read = [{t.strip() for turn in made.window(x, codec.source.tokenise) for t in turn} for x, _ in pairs]
    shared = [
        sorted(words.intersection(map(str.strip, codec.target.tokenise(y))))
        for words, (_, y) in zip(read, pairs, strict=True)
    ]
    seen, kept = (Counter(word for words in side for word in words) for side in (read, shared))
    carried = {word for word, count in kept.items() if count >= CARRIED * seen[word] and is_wordlike(word)}
    return [[word for word in words if word in carried] for words in shared]


def name_ends(made: Conditions, dialogues: Sequence[Turns]) -> frozenset[str]:
    """The junctions and settings at which a name is not joined to its neighbour.

    Carried words count as names too, since a corpus may have no others. But one may be an ordinary word, as
    in "Ann deleted", so two names in a row then only show what to do in their own setting.
    """
    source, pairs = made.codec.source, list(zip(*exchanges(dialogues), strict=True))
    seen, parted, with_known_token = Counter[str](), Counter[str](), set[str]()
    for (turns, reply), carried in zip(pairs, _carried(made, pairs), strict=True):
        said = "".join(made.codec.target.tokenise(reply))
        for tokens in made.window(turns, source.tokenise):
            known = [token in source.vocabulary for token in tokens]
            names = [
                token.strip() in carried or (is_wordlike(token) and not is_known)
                for token, is_known in zip(tokens, known, strict=True)
            ]
            inside, setting = inside_words(tokens), settings(tokens, known)
            for at in (at for at in range(1, len(tokens)) if names[at - 1] or names[at]):
                key = junction(tokens[at - 1], tokens[at], (names[at - 1], names[at]), inside[at])
                if not (names[at - 1] and names[at]):
                    with_known_token.add(key)
                elif tokens[at].startswith(" ") and (known[at - 1] or known[at]):
                    key = setting[at]
                seen[key] += 1
                parted[key] += (tokens[at - 1] + tokens[at]).strip() not in said
    return frozenset(
        key
        for key, count in seen.items()
        if parted[key] >= PARTED * count or (count >= COMMON and key in with_known_token)
    )


def with_hidden_words(made: Conditions, dialogues: Sequence[Turns]) -> list[tuple[Any, Sequence[int]]]:
    """Further examples, in which words that are carried over count as unknown.

    They teach copying even where training has so few names that it could learn them all by heart.
    """
    rng, pairs = random.Random(0), list(zip(*exchanges(dialogues), strict=True))
    examples: list[tuple[Any, Sequence[int]]] = []
    for (turns, reply), carried in zip(pairs, _carried(made, pairs), strict=True):
        if rng.random() < HIDDEN and (hidden := {word for word in carried if rng.random() < HIDDEN}):
            condition = made.copying(turns, hidden)
            examples.append((condition, made.encode(condition, reply)))
    return examples
