"""Figures for translations and for replies in open dialogue. BLEU and chrF are sacrebleu's, from 0 to 1."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from rnnlg_cuda.text.turns import Turns
from train.console import notice, print_figures, print_table
from train.families.seq2seq.corpus import load_pairs
from train.families.seq2seq.options import ScoreFlags
from train.readers.outputs import read_texts
from train.readers.texts import Texts
from train.scoring.overlap import overlap_figures
from train.scoring.texts import bleu, bleu_figures, diversity, words_of

LENGTH_BOUNDS = (1, 10, 13, 16, 20)  # the fewest source words in each band
LABELS = {
    "chrf": ("chrF", "{:.4f}"),
    "exact_percent": ("exactly right", "{:.1f}%"),
    "unknown_percent": ("unknown tokens", "{:.1f}%"),
    "simulated_turns": ("simulated turns", "{:.2f}"),
    "kl": ("KL a reply", "{:.2f}"),
}


def translation_figures(
    sources: Sequence[str], outputs: Sequence[str], references: Sequence[str], tokenised: bool
) -> dict[str, Any]:
    from sacrebleu import CHRF

    bands, overall = [], bleu_figures(outputs, references, tokenised)
    sizes = [len(text.split() if text.isascii() or " " in text else words_of(text)) for text in sources]
    for least, beyond in pairwise([*LENGTH_BOUNDS, None]):
        assert least
        if rows := [i for i, size in enumerate(sizes) if least <= size < (beyond or 10**9)]:
            score = bleu([outputs[i] for i in rows], [references[i] for i in rows], overall["bleu_tokeniser"])
            words = f"{least} to {beyond - 1}" if beyond else f"{least} or more"
            bands.append({"words": words, "sentences": len(rows), "bleu": score})
    chrf = CHRF().corpus_score(outputs, [references]).score / 100
    exact = 100 * sum(a == b for a, b in zip(outputs, references, strict=True)) / len(outputs)
    return overall | {"chrf": chrf, "exact_percent": exact, "bleu_by_length": bands}


def exchanges(dialogues: Sequence[Turns]) -> tuple[list[Turns], list[str]]:
    return [turns[:i] for turns in dialogues for i in range(1, len(turns))], [
        t for turns in dialogues for t in turns[1:]
    ]


def pair_figures(corpus: Texts[Turns], split: str, outputs: Sequence[str], tokenised: bool) -> dict[str, Any]:
    inputs, references = exchanges(corpus.splits[split])
    if corpus.dialogue:
        return bleu_figures(outputs, references, tokenised, lowercase=True) | diversity(outputs)
    return translation_figures([source for (source,) in inputs], outputs, references, tokenised)


def print_pair_figures(title: str, figures: Mapping[str, Any], as_json: bool) -> None:
    print_figures(title, figures, LABELS, as_json)
    if (lengths := figures.get("bleu_by_length")) and not as_json:
        rows = ([row["words"], f"{row['sentences']:,}", f"{row['bleu']:.4f}"] for row in lengths)
        print_table("", ["source words", "sentences", "BLEU"], rows)


def score_file(
    outputs: Path, data: str, split: str, seed: int, flags: ScoreFlags, as_json: bool, metrics: Sequence[str]
) -> None:
    corpus = load_pairs(data, seed, flags.languages, dialogue=False)
    notice(*corpus.notices)
    texts = read_texts(outputs, sum(len(turns) - 1 for turns in corpus.splits[split]))
    figures = pair_figures(corpus, split, texts, corpus.unit == "spaces")
    figures |= overlap_figures(metrics, texts, [[text] for text in exchanges(corpus.splits[split])[1]])
    print_pair_figures(f"{corpus.name}, {split}", figures, as_json)
