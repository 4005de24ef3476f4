"""BLEU as captions are scored: in lower case, without punctuation, against all of a picture's captions."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from train.console import notice, print_figures
from train.families.caption.corpus import load_album
from train.readers.outputs import read_texts
from train.scoring.overlap import as_coco, overlap_figures

LABELS = {"bleu_1": ("BLEU-1", "{:.4f}")}


def caption_figures(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
    from sacrebleu import BLEU

    said = list(map(as_coco, outputs))
    streams = list(zip_longest(*(map(as_coco, texts) for texts in references)))
    found = BLEU(tokenize="none", force=True).corpus_score(said, streams)
    mean_length = found.sys_len / len(said)
    return {
        "bleu_1": found.bp * found.precisions[0] / 100,
        "bleu": found.score / 100,
        "bleu_tokeniser": "coco",
        "mean_length": mean_length,
    }


def score_file(
    outputs: Path, data: str, split: str, seed: int, flags: None, as_json: bool, metrics: Sequence[str]
) -> None:
    corpus = load_album(data, seed)
    notice(*corpus.notices)
    references = [texts for _, texts in corpus.splits[split]]
    texts = read_texts(outputs, len(references))
    figures = caption_figures(texts, references) | overlap_figures(metrics, texts, references)
    print_figures(f"{corpus.name}, {split}", figures, LABELS, as_json)
