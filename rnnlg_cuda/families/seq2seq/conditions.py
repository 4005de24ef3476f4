"""What a network is given of a sentence or a dialogue. A plain one gets only the turns' token ids."""

from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.seq2seq.names import with_names_of, with_whole_names
from rnnlg_cuda.text import UNK, Ids
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS, TextCodec
from rnnlg_cuda.text.turns import Turns

T = TypeVar("T")

TURN_TOKENS = 50  # a dialogue model reads this many from the end of each turn
ANYONE = 0  # the speaker that stands for all the rare ones
NAMES_SHOWN = 30


class Copying(NamedTuple):
    """For the pointer-generator. `spaced` and `alone` give the output id of each token of `turns`."""

    turns: tuple[Ids, ...]
    spaced: tuple[Ids, ...]
    alone: tuple[Ids, ...]
    spellings: tuple[str, ...]  # of the ids from V upwards


class Voiced(NamedTuple):
    """For the persona model."""

    turns: tuple[Ids, ...]
    speaker: int
    addressee: int


def turns_in(condition: Any) -> tuple[Ids, ...]:
    return condition.turns if isinstance(condition, Copying | Voiced) else condition


def speaker_id(codec: TextCodec, name: str) -> int:
    """For a name that a person gave."""
    if not codec.speakers:
        raise InputError("--speaker and --addressee are for runs that were trained with --persona")
    alike = [known for known in codec.speakers if known.casefold() == str(name).casefold()]
    if not alike:
        more = len(codec.speakers) - NAMES_SHOWN
        listed = ", ".join(codec.speakers[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        raise InputError(f"the speaker {name!r} is unknown; the known ones are {listed}")
    return 1 + codec.speakers.index(name if name in alike else alike[0])


class Conditions:
    """Makes one run's conditions, and converts the outputs that go with them."""

    def __init__(self, codec: TextCodec, context: int, copies: bool = False) -> None:
        self.codec, self.context, self.copies = codec, context, copies
        self._ids = cache(codec.source.recognise)  # a dialogue's inputs share their turns

    def window(self, turns: Sequence[T], tokens: Callable[[T], Sequence[Any]]) -> tuple[Any, ...]:
        """The tokens that the network reads."""
        if self.codec.foreign:
            return (tokens(turns[0])[:MAX_INPUT_TOKENS],)
        return tuple(tokens(turn)[-TURN_TOKENS:] for turn in turns[max(0, len(turns) - self.context) :])

    def of(self, turns: Turns, speaker: int = ANYONE, addressee: int = ANYONE) -> Any:
        if self.copies:
            return self.copying(turns)
        read = self.window(turns, self._ids)
        return Voiced(read, speaker, addressee) if self.codec.speakers else read

    def source_tokens(self, turn: str) -> list[tuple[str, int]]:
        """Each with its id. A name that is to be copied is one token, whatever it is made of."""
        source, ids = self.codec.source, self._ids(turn)
        tokens = source.tokenise(turn)
        if self.codec.name_ends is None or source.unit in ("subwords", "characters") or UNK not in ids:
            return list(zip(tokens, ids, strict=True))
        id_of = dict(zip(tokens, ids, strict=True))
        joined = with_whole_names(tokens, [index != UNK for index in ids], self.codec.name_ends)
        return [(token, id_of.get(token, UNK)) for token, _ in joined]

    def copying(self, turns: Turns, hidden: Container[str] = ()) -> Copying:
        """The `hidden` words count as unknown, on both sides."""
        vocabulary, spellings = self.codec.vocabulary, dict[str, int]()
        tokens = self.window(turns, self.source_tokens)
        words = [[token.strip() or token for token, _ in turn] for turn in tokens]

        def output(word: str, space: str) -> int:
            known = word not in hidden and vocabulary.lookup(space + word)
            return known or spellings.setdefault(space + word, len(vocabulary) + len(spellings))

        read = tuple(tuple(UNK if t.strip() in hidden else index for t, index in turn) for turn in tokens)
        spaced, alone = (
            tuple(tuple(output(w, space) for w in turn) for turn in words) for space in (" ", "")
        )
        return Copying(read, spaced, alone, tuple(spellings))

    def encode(self, condition: Any, text: str) -> Ids:
        target = self.codec.target
        if not self.copies:
            return target.encode(text)
        own = {token: index for index, token in enumerate(condition.spellings, len(target.vocabulary))}
        tokens = with_names_of(target.tokenise(text), condition.spellings)
        return tuple(own.get(token) or target.vocabulary.lookup(token) for token in tokens)

    def tokens(self, condition: Any, ids: Ids) -> list[str]:
        known = self.codec.vocabulary.tokens
        return [known[i] if i < len(known) else condition.spellings[i - len(known)] for i in ids]
