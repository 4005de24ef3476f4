"""Splits ordinary text into tokens and joins tokens into ordinary text, keeping case and spacing.

A token that touches the one before starts with `##`; one that touches the next ends with `@@`. Marks that
always touch the word before (`.`, `,` and the like) go unmarked. `_` and `<` are tokens of their own, so no
word of a text can be mistaken for a slot token or a reserved one.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from rnnlg_cuda.families.acts.text.ontology import is_slot_token
from rnnlg_cuda.text.articles import after_value, before_value, repeats_stop
from rnnlg_cuda.text.characters import Splitter, is_full_stop, is_letter

_WORD = r"[^\sALONE]+"
TOKEN = rf"(\s*)(WHOLE|{_WORD}(?:(?:['’-]|(?<=\d)[.,:](?=\d)){_WORD})*|['’]s\b|\S)"
_SPLITTER = Splitter(TOKEN)

_CLOSING = frozenset(".,!?;:")
_ABBREVIATIONS = frozenset(["approx", "etc", "vs", "incl", "tel", "ca"])
_QUESTION_OPENERS = re.compile(
    r"(what|which|where|when|who|how|do|does|did|is|are|can|could|would|will|may|shall|should)$"
)


def bare(token: str) -> str:
    return token.removeprefix("##").removesuffix("@@")


def tokenise(
    text: str, spans: Sequence[tuple[int, int, str]] = (), splitter: Splitter = _SPLITTER
) -> list[str]:
    """The tokens of `text`, with each (start, end, slot token) of the sorted `spans` standing as one."""
    pieces: list[tuple[object, str]] = []
    at = 0
    starts = {start for start, _, _ in spans}
    for start, end, token in spans:
        pieces += splitter.findall(text[at:start])
        pieces.append((text[start - 1 : start].isspace(), token))
        at = end
        if text[end - 1] == "." and _ends_sentence(text, end, starts):
            pieces.append(("", "."))  # in "on Main St. It is", the value's full stop is the sentence's too
    pieces += splitter.findall(text[at:])

    tokens: list[str] = []
    for spaced, token in pieces:
        if tokens and not spaced and token not in _CLOSING:
            if not is_slot_token(token) and (is_slot_token(tokens[-1]) or not is_letter(token[0])):
                token = "##" + token
            elif is_slot_token(tokens[-1]):
                tokens.append("##@@")
            else:
                tokens[-1] += "@@"
        tokens.append(token)
    return tokens


def _ends_sentence(text: str, end: int, values_starts: set[int]) -> bool:
    """A value's own capital shows nothing, as in "Dr. Kim"."""
    after = text[end : end + 2]
    return not after or (after[0] == " " and after[1:].isupper() and end + 1 not in values_starts)


def detokenise(tokens: Sequence[str], values: Mapping[int, str], english: bool) -> str:
    """Join tokens, with `values` untouched at their positions, and capitalise each sentence.

    In English, an article before a value is made to suit it.
    """
    text = []
    opening, touching, previous = True, True, ""
    for place, token in enumerate(tokens):
        if english and place + 1 in values and not (token := before_value(token, values[place + 1])):
            continue
        word = bare(token)
        if place - 1 in values and repeats_stop(word, values[place - 1]):
            opening, touching = True, token.endswith("@@")
            continue
        if place - 1 in values and token.startswith("##"):
            word = after_value(word, values[place - 1])
        if not (touching or token.startswith("##") or word in _CLOSING):
            text.append(" ")
        touching = token.endswith("@@")
        if place in values:
            word, opening = values[place], False
        elif word in (".", "!", "?"):
            shortened = previous in _ABBREVIATIONS or (len(previous) == 1 and previous.islower())
            opening = not touching and not (word == "." and shortened)
        elif word[:1].isalnum():
            if (opening and word.islower()) or (english and token == "i"):
                word = word[0].upper() + word[1:]
            opening = False
        text.append(word)
        previous = "" if place in values else word
    return "".join(text)


def full_stop(vocabulary: Iterable[str]) -> str:
    """The corpus's commonest, given its tokens with the commonest first."""
    return next((token for token in vocabulary if is_full_stop(bare(token))), ".")


def closed(tokens: Sequence[str], stop: str = ".") -> list[str]:
    """The tokens with a final full stop or question mark, if they end in a word."""
    if not tokens or not (last := bare(tokens[-1])) or not is_letter(last[-1]):
        return list(tokens)
    stops = [place for place, token in enumerate(tokens) if token in (".", "!", "?")]
    words = [token.lower() for token in tokens[stops[-1] + 1 if stops else 0 :]]
    asks = _QUESTION_OPENERS.match(words[0]) or re.search(
        r"\b(do|did|would|are|can|could) you\b|\b(can|may) i\b|\bis there\b", " ".join(words)
    )
    return [*tokens, "?" if asks else stop]
