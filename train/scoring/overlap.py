"""METEOR, ROUGE-L and CIDEr from pycocoevalcap, and NIST from nltk, for any outputs that have references."""

import importlib.util
import re
import shutil
import unicodedata
from collections.abc import Sequence
from typing import Literal

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text.characters import UNSPACED, unicode_pattern
from train.scoring.texts import tokeniser_for

Metric = Literal["meteor", "rouge-l", "cider", "nist"]
Texts = dict[int, list[str]]  # by input: its one output, or its references

NIST_ORDER = 5
# What the MS-COCO scorer leaves out, after the Penn Treebank's tokenisation.
_PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])


def check_available(metrics: Sequence[str]) -> None:
    """So that a command can fail before its work."""
    for name in metrics:
        if name != "nist" and importlib.util.find_spec("pycocoevalcap") is None:
            raise InputError(f"{name} needs pycocoevalcap: pip install 'rnnlg-cuda[metrics]'")
        if name == "meteor" and shutil.which("java") is None:
            raise InputError("meteor needs Java, and there is no java on the PATH")


def overlap_figures(
    metrics: Sequence[str], outputs: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, float]:
    """An output with no references does not count."""
    check_available(metrics)
    pairs = [(output, given) for output, given in zip(outputs, references, strict=True) if given]
    figures = {}
    for name in dict.fromkeys(metrics):
        prepare = _as_13a if name == "nist" else as_coco
        said = {i: [prepare(output)] for i, (output, _) in enumerate(pairs)}
        wanted = {i: list(map(prepare, given)) for i, (_, given) in enumerate(pairs)}
        figures[name.replace("-", "_")] = float(_SCORERS[name](wanted, said))
    return figures


def as_coco(text: str) -> str:
    """Lower-case tokens without punctuation. METEOR's pipe uses | between its fields, so that goes too."""
    from nltk.tokenize import NLTKWordTokenizer

    spaced = re.sub(r"\.(?=\s)", " . ", _apart(text).replace("|", " "))  # which nltk leaves attached
    return " ".join(word for word in NLTKWordTokenizer().tokenize(spaced) if not _is_punctuation(word))


def _apart(text: str) -> str:
    """In lower case, with spaces round currency signs, foreign stops and the letters of unspaced scripts."""
    alone = rf"(?V1)[[{UNSPACED}\p{{Sc}}\p{{Terminal_Punctuation}}]--\p{{ASCII}}]"
    return text.lower() if text.isascii() else unicode_pattern(alone).sub(r" \g<0> ", text.lower())


def _is_punctuation(word: str) -> bool:
    return word in _PUNCTUATION or (
        not word.isascii() and unicodedata.category(word[-1]) == "Po" and len(word) == 1
    )


def _as_13a(text: str) -> str:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()(text.lower() if tokeniser_for([text]) == "13a" else _apart(text))


def _meteor(wanted: Texts, said: Texts) -> float:
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()
    try:
        return scorer.compute_score(wanted, said)[0]
    except (OSError, ValueError):
        scorer.lock.release()  # which its destructor waits for
        raise InputError(
            "meteor failed: Java gave no score (it needs version 8 or later, and 2 GB)"
        ) from None


def _rouge(wanted: Texts, said: Texts) -> float:
    from pycocoevalcap.rouge.rouge import Rouge

    return Rouge().compute_score(wanted, said)[0]


def _cider(wanted: Texts, said: Texts) -> float:
    from pycocoevalcap.cider.cider import Cider

    return Cider().compute_score(wanted, said)[0] if any(map(any, wanted.values())) else 0


def _nist(wanted: Texts, said: Texts) -> float:
    from nltk.translate.nist_score import corpus_nist

    outputs, references = (
        [o.split() for (o,) in said.values()],
        [list(map(str.split, r)) for r in wanted.values()],
    )
    order = min(NIST_ORDER, max(map(len, outputs)))  # nltk divides by the number of n-grams
    return corpus_nist(references, outputs, order) if order else 0


_SCORERS = {"meteor": _meteor, "rouge-l": _rouge, "cider": _cider, "nist": _nist}
