"""Treebanks in the Penn Treebank's brackets, with a tree over one line or many."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.parse.codec import MAX_WORDS, Parsed
from train.families.parse.demo import trees
from train.readers.corpus import held_out
from train.readers.files import format_of, read_text, reading
from train.readers.folders import STEMS, files_named
from train.readers.texts import Texts, demo, existing

FORMATS = (".mrg", ".ptb", ".tree", ".trees")
ROOTS = ("", "ROOT", "TOP")
EMPTY = "-NONE-"
MOST_NESTED = 200


def _bracketed(text: str) -> Iterator[tuple[int, str]]:
    """Each outermost pair of brackets, and the line where it opens. `*x*` opens the treebank's comments."""
    text, depth, start, line = re.sub(r"(?m)^(\*x\*|#).*", "", text), 0, 0, 1
    for mark in re.finditer(r"[()]|[^\s()]+", text):
        if depth == 0:
            line, start = line + text.count("\n", start, mark.start()), mark.start()
            if mark[0] != "(":
                raise InputError(f"line {line}: {mark[0][:20]!r} stands outside any tree")
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth > MOST_NESTED:
            break
        if depth == 0:
            yield line, text[start : mark.end()]
    if depth:
        raise InputError(f"line {line}: the tree that starts here is not closed, or is nested too deeply")


def _label(node: Any) -> str:
    """Without function tags and indices: NP for NP-SBJ=2, but -LRB- as it is."""
    return re.sub(r"(?<=[^-=|])[-=|].+", "", node.label())


def _steps(node: Any, words: list[str]) -> list[str]:
    """None for an empty element, or for a phrase that holds nothing else. A root adds none of its own."""
    if isinstance(node, str):
        raise InputError(f"the word {node[:20]!r} has no tag of its own")
    if node.label() in ROOTS:
        return [step for child in node for step in _steps(child, words)]
    if len(node) == 1 and isinstance(node[0], str):
        if node.label() == EMPTY:
            return []
        words.append(node[0])
        return [_label(node)]
    inner = [step for child in node for step in _steps(child, words)]
    return [f"({_label(node)}", *inner, ")"] if inner else []


def parsed(text: str) -> Parsed:
    from nltk import Tree  # slow to import

    tree, words = Tree.fromstring(text, leaf_pattern=r"[^\s()]+", node_pattern=r"[^\s()]+"), list[str]()
    steps = _steps(tree, words)
    return Parsed(tuple(words), tuple(steps))


def read_trees(path: Path, notices: list[str]) -> list[Parsed]:
    """A file, or every treebank file under a folder."""
    with reading(path):
        files = sorted(p for p in path.rglob("*") if format_of(p) in FORMATS) if path.is_dir() else [path]
    found = []
    for file in files:
        text = read_text(file)
        try:
            for line, brackets in _bracketed(text):
                try:
                    found.append(parsed(brackets))
                except (InputError, ValueError) as error:
                    raise InputError(f"line {line}: {str(error).splitlines()[0]}") from None
        except InputError as error:
            raise InputError(f"{file}, {error}") from None
    if not (kept := [tree for tree in found if 0 < len(tree.words) <= MAX_WORDS]):
        raise InputError(f"{path}: holds no tree with words (a folder's files end in {', '.join(FORMATS)})")
    if len(kept) < len(found):
        notices.append(
            f"{path}: passed over {len(found) - len(kept):,} trees with no words, or over {MAX_WORDS}"
        )
    return kept


def _splits(spec: str, seed: int, notices: list[str]) -> list[list[Parsed]]:
    path = existing(spec)
    if path.is_dir() and files_named(path, STEMS["train"], FORMATS):
        named = {split: files_named(path, stems, FORMATS) for split, stems in STEMS.items()}
        if missing := [split for split, files in named.items() if not files]:
            raise InputError(f"{path}: no {missing[0]} file; or name one file, to be split")
        return [read_trees(file, notices) for (file,) in named.values()]
    every = read_trees(path, notices)
    return list(held_out(spec, random.Random(seed).sample(every, len(every))))


def load_trees(spec: str, seed: int, more: str | None = None) -> Texts[Parsed]:
    """The training split is shuffled, so that a leading share is a sample."""
    corpus = demo("trees", list(map(parsed, trees()))) if spec == "demo" else None
    notices = corpus.notices if corpus else []
    train, valid, test = corpus.splits.values() if corpus else _splits(spec, seed, notices)
    if more:
        train = train + read_trees(existing(more), notices)
    return Texts(spec, random.Random(0).sample(train, len(train)), valid, test, notices)
