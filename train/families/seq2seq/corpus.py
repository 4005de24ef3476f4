"""Corpora of sentence pairs, and of dialogues. Either way an example is a tuple of turns."""

import random
import re
from collections.abc import Sequence
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text.turns import Turns
from train.families.seq2seq.demo import chats, interviews, messages, translations
from train.families.seq2seq.records import Read, read_file, spoken
from train.readers.corpus import held_out
from train.readers.download import fetch
from train.readers.files import format_of, read_lines, reading
from train.readers.folders import STEMS, files_named, split_files
from train.readers.texts import Texts, demo, existing

_USUAL_ENDINGS = (("src", "tgt"), ("src", "trg"), ("source", "target"))
_MULTI30K = ("train", "val", "test_2016_flickr")


def load_pairs(
    spec: str, seed: int, languages: Sequence[str], dialogue: bool, copy: bool = False, persona: bool = False
) -> Texts[Turns]:
    """`copy` only chooses the demo. Examples are shuffled, so a leading share is a sample."""
    notices: list[str] = []

    def one_file(path: Path) -> Read:
        examples, is_dialogue = read_file(path, notices, languages, dialogue, persona)
        return _whole(examples, path, notices), is_dialogue

    if spec == "demo" and persona:
        return demo("interviews", list(map(spoken, interviews())), True)
    if spec == "demo" and copy:
        return demo("messages", messages())
    if spec == "demo":
        return demo("dialogues", chats(), True) if dialogue else demo("translations", translations())
    if spec == "multi30k":
        if sorted(languages := languages or ("de", "en")) != ["de", "en"]:
            raise InputError("multi30k has the languages de and en")
        pairs = [[fetch(f"multi30k/{s}.lc.norm.tok.{end}", notices) for end in languages] for s in _MULTI30K]
        found = [_aligned(source, target, notices) for source, target in pairs]
    elif "," in spec and not Path(spec).exists():
        if len(files := [existing(part.strip()) for part in spec.split(",")]) != 2:
            raise InputError(
                "--data takes two aligned files, the source's and the target's, with a comma between"
            )
        found = [_aligned(files[0], files[1], notices)]
    elif (path := existing(spec, "multi30k")).is_file():
        found = [one_file(path)]
    elif not languages and files_named(path, STEMS["train"]):
        found = list(map(one_file, split_files(path)))
    else:
        found = [_aligned(source, target, notices) for source, target in _aligned_files(path, languages)]
    if len({kind for _, kind in found}) > 1:
        raise InputError(f"{spec}: some files hold dialogues, and some pairs of sentences")
    splits = [examples for examples, _ in found]
    if len(splits) == 1:
        splits = list(held_out(spec, random.Random(seed).sample(splits[0], len(splits[0]))))
    train, valid = (random.Random(0).sample(split, len(split)) for split in splits[:2])
    return Texts(
        spec, train, valid, splits[2], notices, "spaces" if spec == "multi30k" else "words", found[0][1]
    )


def _whole(examples: list[Turns], name: object, notices: list[str]) -> list[Turns]:
    whole = [turns for turns in examples if len(turns) > 1]
    if not whole:
        raise InputError(f"{name}: holds no example with both a source and a target, or with two turns")
    if partial := sum(len(turns) == 1 for turns in examples):
        notices.append(f"{name}: passed over {partial:,} examples that have only one side or turn")
    return whole


def _aligned(source: Path, target: Path, notices: list[str]) -> Read:
    sides = read_lines(source), read_lines(target)
    for lines, other in (sides, sides[::-1]):
        while len(lines) > len(other) and not lines[-1]:
            lines.pop()
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"{source} has {len(sides[0]):,} lines and {target} has {len(sides[1]):,}; they must be aligned"
        )
    pairs = [tuple(" ".join(text.split()) for text in pair if text) for pair in zip(*sides, strict=True)]
    return _whole(pairs, f"{source} and {target.name}", notices), False


def _aligned_files(folder: Path, languages: Sequence[str]) -> list[list[Path]]:
    """For each split, the source's and the target's file: train.de, or val.tok.en.gz, and so on."""
    with reading(folder):
        files = sorted(folder.iterdir())
    named = {
        split: [path for path in files if re.split(r"[._-]|\d", path.name.lower())[0] in stems]
        for split, stems in STEMS.items()
    }
    endings = sorted({format_of(path)[1:] for path in named["train"]})
    languages = languages or next((pair for pair in _USUAL_ENDINGS if set(pair) <= set(endings)), ())
    if not languages:
        advice = f"say which is the source, as in --languages {' '.join(endings[:2])}"
        raise InputError(
            f"{folder}: {advice if len(endings) > 1 else 'found no train file, nor a pair of them'}"
        )
    pairs = []
    for split, paths in named.items():
        sides = [
            [path for path in paths if format_of(path) == f".{end.lower().lstrip('.')}"] for end in languages
        ]
        for end, found in zip(languages, sides, strict=True):
            if len(found) != 1:
                raise InputError(
                    f"{folder}: found {len(found)} {split} files that end in .{end}, and there must be one"
                )
        pairs.append([found for (found,) in sides])
    return pairs
