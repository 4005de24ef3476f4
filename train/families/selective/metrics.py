"""Figures for texts from records. Each example counts once, against its own text."""

import re
from collections.abc import Sequence
from pathlib import Path

from rnnlg_cuda.families.selective.records import numbers_in
from train.console import notice, print_figures
from train.families.selective.corpus import Example, load_examples
from train.readers.outputs import read_texts
from train.scoring.overlap import overlap_figures
from train.scoring.texts import bleu_figures

LABELS = {
    "exact_percent": ("exact", "{:.1f}%"),
    "numbers_percent": ("numbers in the records", "{:.1f}%"),
    "digits_percent": ("all digits in the records", "{:.1f}%"),
}


def record_figures(examples: Sequence[Example], outputs: Sequence[str]) -> dict[str, float]:
    texts = [example.text for example in examples]
    exact = sum(output.lower() == text.lower() for output, text in zip(outputs, texts, strict=True))
    figures = bleu_figures(outputs, texts, lowercase=True) | {"exact_percent": 100 * exact / len(texts)}
    values = [" ".join(one.value for record in records for one in record.fields) for records, _ in examples]
    for key, find in (("numbers_percent", numbers_in), ("digits_percent", re.compile(r"\d+").findall)):
        pairs = zip(map(find, outputs), map(find, values), strict=True)
        if held := [number in given for said, given in pairs for number in said]:
            figures[key] = 100 * sum(held) / len(held)
    return figures


def score_file(
    outputs: Path, data: str, split: str, seed: int, flags: None, as_json: bool, metrics: Sequence[str]
) -> None:
    corpus = load_examples(data, seed)
    notice(*corpus.notices)
    examples = corpus.splits[split]
    texts = read_texts(outputs, len(examples))
    figures = record_figures(examples, texts) | overlap_figures(metrics, texts, [[e.text] for e in examples])
    print_figures(f"{corpus.name}, {split}", figures, LABELS, as_json)
