"""Corpora of plain text."""

import re
from dataclasses import replace
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.text.turns import has_turn_ends, split_turns
from train.families.lm.demo import story_lines
from train.readers.corpus import held_out
from train.readers.download import fetch
from train.readers.files import format_of, read_lines
from train.readers.folders import split_files
from train.readers.schema import NoHeader, Record, Schema
from train.readers.tables import FORMATS, cell, read_records
from train.readers.texts import TURNS, Texts, demo, existing, turns_of

PARTS = 20  # of a single text, of which validation and test get one each
_TEXTS = Schema({"text": ("text", "sentence", "line"), "turns": TURNS}, ("text",), "a 'text' column")
_DIALOGUES = replace(_TEXTS, required=("turns",))


def _texts(fields: Record) -> tuple[str, ...]:
    if "turns" in fields and (isinstance(fields["turns"], list) or "text" not in fields):
        return turns_of(fields)
    return (cell(fields, "text"),)


def _lines(path: Path, notices: list[str]) -> list[str]:
    """Each turn of a dialogue is a line."""
    if format_of(path) in FORMATS and format_of(path) != ".txt":
        try:
            records = read_records(path, _TEXTS, notices, _texts)
        except NoHeader:
            records = read_records(path, _DIALOGUES, notices, _texts)
        lines = [line.strip() for texts in records for text in texts for line in text.split("\n")]
    else:
        lines = read_lines(path)
    lines = [turn for line in lines for turn in (split_turns(line) if has_turn_ends(line) else [line])]
    if not any(lines):
        raise InputError(f"{path}: holds no text")
    return list(filter(None, lines))


def _divisible(lines: list[str]) -> list[str]:
    """A text of a few very long lines is broken at spaces, so that it can be split."""
    if len(lines) >= PARTS:
        return lines
    width = max(200, sum(map(len, lines)) // PARTS)
    return [part.strip() for line in lines for part in re.findall(rf".{{1,{width}}}\S{{0,50}}", line)]


def load_lines(spec: str) -> Texts[str]:
    """One file is split in its own order, since a language model reads on from line to line."""
    notices: list[str] = []
    if spec == "demo":
        return demo("text", story_lines())
    if spec == "tinyshakespeare":
        lines = _lines(fetch("tinyshakespeare/input.txt", notices), notices)
        return Texts(spec, *held_out(spec, lines, PARTS), notices, "characters")
    if spec == "ptb":
        paths = [fetch(f"ptb/ptb.{split}.txt", notices) for split in ("train", "valid", "test")]
    elif (path := existing(spec, "ptb", "tinyshakespeare")).is_dir():
        paths = split_files(path)
    else:
        return Texts(spec, *held_out(spec, _divisible(_lines(path, notices)), PARTS), notices)
    train, valid, test = (_lines(path, notices) for path in paths)
    return Texts(spec, train, valid, test, notices, "spaces" if spec == "ptb" else "words")
