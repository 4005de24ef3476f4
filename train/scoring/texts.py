"""sacrebleu's BLEU, from 0 to 1, and the diversity of replies."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from rnnlg_cuda.text.characters import UNSPACED, unicode_pattern
from rnnlg_cuda.text.lexicon import tokenise

UNSPACED_SHARE = 0.2  # of the letters; low, since one such character says as much as several Latin ones

# A reply is generic if nothing is left of it but these: agreement, ignorance, and words that join them.
_GENERIC = """
a about agree all also am and are awesome be but can can't cool course definitely did didn't do don't
either good great guess have haven't hmm i i'm idea interesting is it it's know like lol love me mean
neither nice no not of oh ok okay one pretty really right see so sure thanks that that's the think too
true very was well what wow would yeah yep yes you
"""
GENERIC_WORDS = frozenset(_GENERIC.split())


def tokeniser_for(references: Iterable[str], tokenised: bool = False) -> str:
    """sacrebleu's name for the one that suits the references' script: Chinese, another without spaces, or any
    with them."""
    text = "".join(references)
    if tokenised or text.isascii():
        return "none" if tokenised else "13a"
    letters = "".join(filter(str.isalpha, text))
    unspaced, han = (len(unicode_pattern(f"[{kind}]").findall(letters)) for kind in (UNSPACED, r"\p{Han}"))
    return "13a" if unspaced <= UNSPACED_SHARE * len(letters) else "zh" if han > 0.95 * unspaced else "char"


def bleu(outputs: Sequence[str], references: Sequence[str], tokeniser: str, lowercase: bool = False) -> float:
    from sacrebleu import BLEU

    metric = BLEU(lowercase=lowercase, force=True, tokenize=tokeniser)
    return metric.corpus_score(outputs, [references]).score / 100


def bleu_figures(
    outputs: Sequence[str], references: Sequence[str], tokenised: bool = False, lowercase: bool = False
) -> dict[str, Any]:
    tokeniser = tokeniser_for(references, tokenised)
    return {"bleu": bleu(outputs, references, tokeniser, lowercase), "bleu_tokeniser": tokeniser}


def words_of(text: str) -> list[str]:
    """In lower case and with no punctuation. In a script without spaces, each character is one."""
    tokens = tokenise(text.lower().replace("’", "'"), "words")
    return [token.strip() for token in tokens if any(map(str.isalnum, token))]


def diversity(outputs: Sequence[str]) -> dict[str, float]:
    """Over lower-case words alone. Distinct-n is distinct n-grams over all words (Li et al. 2016)."""
    replies = list(map(words_of, outputs))
    total = sum(map(len, replies))
    return {
        "distinct_1": len({word for words in replies for word in words}) / max(1, total),
        "distinct_2": len({pair for words in replies for pair in pairwise(words)}) / max(1, total),
        "mean_length": total / len(replies),
        "generic_percent": 100 * sum(GENERIC_WORDS.issuperset(words) for words in replies) / len(replies),
    }
