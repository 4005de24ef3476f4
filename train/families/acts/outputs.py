"""Reads a system's outputs from a file, checks that they belong to a split, and scores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.notation import Act, Example
from rnnlg_cuda.families.acts.text.objects import read_act
from rnnlg_cuda.families.acts.text.verbatim import tidy
from train.console import notice, print_figures
from train.families.acts.loading import load_corpus
from train.families.acts.metrics import labels_of, score
from train.families.acts.options import ScoreFlags
from train.families.acts.records import read_examples
from train.families.acts.references import references_of
from train.readers.files import format_of, read_text
from train.readers.tables import TABLES, json_records
from train.scoring.overlap import overlap_figures


def score_file(
    outputs: Path, data: str, split: str, seed: int, flags: ScoreFlags, as_json: bool, metrics: Sequence[str]
) -> None:
    corpus = load_corpus(data, seed, flags.skip_bad_rows)
    notice(*corpus.notices)
    examples = corpus.splits[split]
    figures = score(corpus, examples, texts := read_outputs(outputs, examples))
    if metrics:
        figures |= overlap_figures(
            metrics, [best for best, *_ in texts], references_of(corpus.style, examples)
        )
    print_figures(f"{corpus.name}, {split}", figures, labels_of(figures), as_json)


def read_outputs(path: Path | str, examples: Sequence[Example]) -> list[list[str]]:
    """Each example's outputs, best first.

    The file is a run's `test.outputs.jsonl`, a table of acts and outputs, or text with one output a line.
    """
    path = Path(path)
    acts = [example.act for example in examples]
    if format_of(path) in TABLES:
        return _from_table(path, acts)
    text = read_text(path)
    if "json" in format_of(path) or text.lstrip().startswith('{"'):
        try:
            return _from_records(text, acts)
        except InputError as error:
            raise InputError(f"{path}, {error}") from None
    return _from_lines(path, text, acts)


def _key(act: Act) -> object:
    return act.type, *((slot, tidy(value), under) for slot, value, under in act.items)


def _slots_of(acts: Sequence[Act]) -> set[str]:
    return {item.slot for act in acts for item in act.items}


def _from_records(text: str, acts: Sequence[Act]) -> list[list[str]]:
    found: dict[int, list[str]] = {}
    place, slots = "line 1", _slots_of(acts)
    for place, record in json_records(text):
        try:
            index, outputs = _checked(record, len(found), acts, slots)
            if index in found:
                raise InputError(f"index {index} comes twice")
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        found[index] = outputs
    if len(found) < len(acts):
        raise InputError(f"{place}: the file ends after {len(found):,} of the split's {len(acts):,} examples")
    return [found[index] for index in range(len(acts))]


def _checked(record: Any, position: int, acts: Sequence[Act], slots: set[str]) -> tuple[int, list[str]]:
    outputs = record.get("outputs") if isinstance(record, dict) else None
    if not isinstance(outputs, list) or not outputs or not all(isinstance(text, str) for text in outputs):
        raise InputError('expected an object with "outputs", a list of one or more strings')
    index = record.get("index", position)
    if type(index) is not int:
        raise InputError(f"the index must be an integer, not {index!r}")
    if not 0 <= index < len(acts):
        raise InputError(f"index {index!r} is not in the split, which has {len(acts):,} examples")
    written = record.get("act", acts[index].source)
    if written != acts[index].source and _key(read_act(written, slots=slots)) != _key(acts[index]):
        raise InputError(f"the act is {written!r}, but the split has {acts[index].source!r} at index {index}")
    return index, outputs


def _from_table(path: Path, acts: Sequence[Act]) -> list[list[str]]:
    rows = read_examples(path, notices := list[str](), slots=_slots_of(acts))
    notice(*notices)
    if [_key(row.act) for row in rows] == list(map(_key, acts)):
        return [[row.text] for row in rows]
    outputs: dict[object, list[str]] = {_key(act): [] for act in acts}
    for row in rows:
        if _key(row.act) not in outputs:
            raise InputError(f"{path}: the split does not have the act {row.act.source!r}")
        outputs[_key(row.act)].append(row.text)
    for act in acts:
        if not outputs[_key(act)]:
            raise InputError(f"{path}: no output for the act {act.source!r}")
    return [outputs[_key(act)] for act in acts]


def _from_lines(path: Path, text: str, acts: Sequence[Act]) -> list[list[str]]:
    distinct = dict.fromkeys(map(_key, acts))
    every = [line.strip() for line in text.removesuffix("\n").split("\n")]
    # An empty line is an empty output only if the count needs it to be.
    for lines in (every[: text.rstrip().count("\n") + 1], list(filter(None, every)), every):
        if len(lines) == len(acts):
            return [[line] for line in lines]
        if len(lines) == len(distinct):
            by_act = dict(zip(distinct, lines, strict=True))
            return [[by_act[_key(act)]] for act in acts]
    raise InputError(
        f"{path}: {len(every):,} lines, but the split has {len(acts):,} examples "
        f"and {len(distinct):,} distinct acts"
    )
