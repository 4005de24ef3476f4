"""Reads pretrained word vectors from text: the original toolkit's format, GloVe's and word2vec's."""

import gzip
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rnnlg_cuda.errors import InputError
from train.readers.files import is_gzipped, reading


def read_word_vectors(path: Path | str, tokens: Iterable[str]) -> dict[str, np.ndarray]:
    """A float32 vector for each token that the file has, as written or else in lower case.

    The file is streamed and only wanted rows are converted, so its size does not matter.
    """
    path = Path(path)
    words = {token: token.removeprefix("##").removesuffix("@@") for token in tokens}
    wanted = {*words.values(), *map(str.lower, words.values())}
    vectors: dict[str, np.ndarray] = {}
    size = rows = 0
    promised = None
    with reading(path), (gzip.open if is_gzipped(path) else open)(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            # Other white space, such as the no-break space, is a word in some published files.
            fields = list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))
            if not fields or (not size and line.startswith("#") and not _is_vector(fields[1:])):
                continue
            if not size and len(fields) == 2 and all(field.isdecimal() for field in fields):
                promised, size = map(int, fields)
                continue
            size = size or len(fields) - 1
            # Surplus fields are a word with spaces in it, unless they are numbers.
            if not size or len(fields) <= size or _is_vector(fields[1:-size]):
                expected = f"a word and {size} numbers" if size else "a word and its numbers"
                raise InputError(f"{path}, line {number}: expected {expected}, separated by spaces")
            rows += 1
            word = " ".join(fields[:-size])
            if rows == 1 or (word in wanted and word not in vectors):
                if not _is_vector(fields[-size:]):
                    raise InputError(
                        f"{path}, line {number}: {word!r} is not followed by finite numbers only"
                    )
                vectors[word] = np.array(fields[-size:], dtype=np.float32)
    if promised is not None and rows < promised:
        raise InputError(
            f"{path}: truncated, with {rows:,} of the {promised:,} vectors that its header gives"
        )
    found = {token: vectors.get(word, vectors.get(word.lower())) for token, word in words.items()}
    if all(vector is None for vector in found.values()):
        raise InputError(f"{path}: has a vector for none of the vocabulary's words")
    return {token: vector for token, vector in found.items() if vector is not None}


def _is_vector(fields: list[str]) -> bool:
    largest = float(np.finfo(np.float32).max) if fields else 0
    try:
        return bool(fields) and all(abs(float(field)) <= largest for field in fields)
    except ValueError:
        return False
