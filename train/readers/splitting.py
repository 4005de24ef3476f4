"""The three splits of a corpus that is a folder of split files, or one file to be split."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeVar

from train.readers.corpus import held_out
from train.readers.files import format_of
from train.readers.folders import STEMS, files_named, split_files
from train.readers.tables import FORMATS

T = TypeVar("T")


def read_splits(
    path: Path, seed: int, read: Callable[[Path], list[T]], group: Callable[[T], Hashable]
) -> tuple[list[T], list[T], list[T]]:
    """A folder with one corpus file and no train file stands for that file.

    A file's examples of one group stay in one split, unless there are too few groups for that.
    """
    if path.is_dir():
        files = [file for file in path.iterdir() if format_of(file) in FORMATS]
        if len(files) != 1 or files_named(path, STEMS["train"]):
            train, valid, test = map(read, split_files(path))
            return train, valid, test
        (path,) = files
    examples, rng, groups = read(path), random.Random(seed), defaultdict(list)
    for example in examples:
        groups[group(example)].append(example)
    parts = list(groups.values()) if len(groups) >= 3 else [[example] for example in examples]
    rng.shuffle(parts)
    train, valid, test = ([one for part in split for one in part] for split in held_out(str(path), parts))
    for split in (train, valid, test):  # so that a leading share has every group
        rng.shuffle(split)
    return train, valid, test
