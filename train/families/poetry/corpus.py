"""Corpora of quatrains: records with `lines` and `tones`, or chinese-poetry's `paragraphs` and `strains`."""

import random
from collections import defaultdict
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.poetry.codec import LINE_LENGTHS, Poem
from rnnlg_cuda.families.poetry.keywords import LINES
from rnnlg_cuda.text.characters import unicode_pattern
from train.families.poetry.demo import quatrains
from train.readers.corpus import held_out
from train.readers.files import format_of, reading
from train.readers.folders import STEMS, files_named, split_files
from train.readers.schema import Record, Schema
from train.readers.tables import read_records
from train.readers.texts import Texts, demo, existing

_SCHEMA = Schema(
    {"lines": ("lines", "paragraphs", "text"), "tones": ("tones", "strains"), "title": ("title",)},
    ("lines",),
    "a poem with 'lines' or 'paragraphs'",
)
_MISFIT = ("",)


def _verses(value: Any, name: str, breaks: str = r"\p{P}") -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"the {name} are missing, or not a list of strings")
    return tuple(
        line for text in texts for line in unicode_pattern(rf"(?V1)[^\s\|[{breaks}]]+").findall(text)
    )


def _poem(fields: Record) -> Poem:
    lines, given = _verses(fields.get("lines"), "lines"), fields.get("tones") or []
    # A question mark may also stand for an unknown tone, and tones may come with no breaks at all.
    readings = ("".join(_verses(given, "tones", breaks)) for breaks in (r"\p{P}", r"\p{P}--[?？]"))
    marks = iter(next((one for one in readings if len(one) == len("".join(lines))), ""))
    tones = tuple(filter(None, ("".join(islice(marks, len(line))) for line in lines)))
    title = str(fields.get("title") or "").encode(errors="ignore").decode()
    return Poem(lines, tones if tones or not given else _MISFIT, title)


def _quatrains(paths: list[Path], name: object, notices: list[str]) -> list[Poem]:
    poems = [poem for path in paths for poem in read_records(path, _SCHEMA, notices, _poem)]
    forms = [[size] * LINES for size in LINE_LENGTHS]
    kept = [poem for poem in poems if list(map(len, poem.lines)) in forms and "".join(poem.lines).isalpha()]
    if not kept:
        raise InputError(f"{name}: holds no poem of four lines of five or seven characters")
    if len(kept) < len(poems):
        notices.append(f"{name}: passed over {len(poems) - len(kept):,} poems that are not whole quatrains")
    if misfits := [poem.lines[0] for poem in kept if poem.tones == _MISFIT]:
        notices.append(
            f"{name}: passed over the tones of {len(misfits):,} poems, such as {misfits[0]}, "
            "which do not have one for each character"
        )
    return [poem._replace(tones=()) if poem.tones == _MISFIT else poem for poem in kept]


def variants_together(poems: list[Poem]) -> list[list[Poem]]:
    """Poems that share two lines, directly or through others, are in one group."""
    parents = list(range(len(poems)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first: dict[tuple[str, ...], int] = {}
    for index, poem in enumerate(poems):
        for pair in combinations(sorted(poem.lines), 2):
            parents[root(index)] = root(first.setdefault(pair, index))
    groups = defaultdict(list)
    for index, poem in enumerate(poems):
        groups[root(index)].append(poem)
    return list(groups.values())


def load_poems(spec: str, seed: int) -> Texts[Poem]:
    """A file, a folder of splits, or a folder of files, of which those named poet.* if there are any."""
    notices: list[str] = []
    if spec == "demo":
        return demo("verses", quatrains())
    paths = [path := existing(spec)]
    if path.is_dir() and files_named(path, STEMS["train"]):
        train, valid, test = (_quatrains([file], file, notices) for file in split_files(path))
        return Texts(spec, train, valid, test, notices)
    if path.is_dir():
        with reading(path):
            paths = sorted(file for file in path.iterdir() if "json" in format_of(file))
        paths = [file for file in paths if file.name.startswith("poet.")] or paths
    groups = variants_together(_quatrains(paths, spec, notices))
    splits = held_out(spec, random.Random(seed).sample(groups, len(groups)), 20)
    train, valid, test = ([poem for group in split for poem in group] for split in splits)
    return Texts(spec, train, valid, test, notices)
