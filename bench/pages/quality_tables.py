"""The quality tables: medians over seeds, beside the published figures."""

from statistics import median
from typing import Any

from bench.pages.markdown import table
from bench.runs import adaptation, quality
from bench.runs.jobs import Row


def medians(rows: list[Row], **wanted: Any) -> dict[str, float]:
    found = [row for row in rows if wanted.items() <= row.items()]
    return {
        key: median(row[key] for row in found)
        for key in ("bleu", "best_bleu", "slot_error_percent", "consensus")
        if key in found[0]
    }


def _cell(bleu: float, error: float | None) -> str:
    return f"{bleu:.4f}" + ("" if error is None else f" / {error:.2f}")


def _against_published(rows: list[Row], setting: str, models: tuple[str, ...], best: bool = False) -> str:
    lines = []
    for model in models:
        ours = []
        for data, (bleu, error) in zip(quality.DOMAINS, quality.PUBLISHED[model], strict=True):
            found = medians(rows, setting=setting, model=model, data=data)
            cell = _cell(found["bleu"], None if error is None else found["slot_error_percent"])
            behind = model in quality.NEURAL and (
                found["bleu"] <= bleu or found["slot_error_percent"] >= (error or 0)
            )
            ours.append(f"**{cell}**" if behind else cell)
        lines += [[f"`{model}`", *ours], ["published", *(_cell(*pair) for pair in quality.PUBLISHED[model])]]
        if best:
            firsts = (medians(rows, setting=setting, model=model, data=data) for data in quality.DOMAINS)
            lines.append([f"`{model}`, best output alone", *(f"{one['best_bleu']:.4f}" for one in firsts)])
    return table(["Model", *quality.DOMAINS], lines)


def _figures(found: dict[str, float]) -> str:
    return _cell(found["bleu"], found["slot_error_percent"])


def _best(rows: list[Row]) -> str:
    stages = {
        "ensemble": "After the first command",
        "best": "After the second",
        "consensus": "With consensus",
    }
    found = {stage: [medians(rows, setting=stage, data=data) for data in quality.DOMAINS] for stage in stages}
    last = found["consensus"]
    lines = [
        *([label, *map(_figures, found[stage])] for stage, label in stages.items()),
        ["Its `--consensus`", *(f"{one['consensus']:g}" for one in last)],
        ["Its best output alone", *(f"{one['best_bleu']:.4f}" for one in last)],
    ]
    return table(["", *quality.DOMAINS], lines)


def _facts(rows: list[Row]) -> str:
    def both(data: str, key: str, form: str) -> str:
        checked, unchecked = (row.get(key) for row in rows if row["data"] == data)
        if checked is None or unchecked is None:
            return ""
        return f"{checked:{form}} ({unchecked:{form}})"

    lines = []
    for row in (row for row in rows if row["checker"]):
        data = row["data"]
        lines.append(
            [
                data,
                f"{row['acts']:,}",
                both(data, "wrong_percent", ".2f"),
                both(data, "bleu", ".4f"),
                f"{row['bleu_without_evidence']:.4f}",
                f"{row['knn']:.4f}",
                both(data, "refused_percent", ".1f"),
                both(data, "loop_percent", ".1f"),
                f"{row['composed_percent']:.1f}",
            ]
        )
    shares = [f"{name}, %" for name in ("Refused", "Loop", "Composed")]
    return table(["Corpus", "Acts", "Wrong, %", "BLEU", "With no evidence", "`knn`'s", *shares], lines)


def all_tables(rows: list[Row], adapted: list[Row], facts: list[Row]) -> dict[str, str]:
    by_share = [
        [method, *(_figures(medians(adapted, method=method, share=share)) for share in adaptation.SHARES)]
        for method in adaptation.METHODS
    ]
    return {
        "facts": _facts(facts),
        "e2e_valid": next(f"{row['valid_bleu']:.4f}" for row in facts if "valid_bleu" in row),
        "default": _against_published(rows, "default", ("sclstm",), best=True),
        "baselines": _against_published(rows, "default", quality.BASELINES[::-1]),
        "keyword_lists": _against_published(rows, "keyword lists", quality.NEURAL[::-1]),
        "like_for_like": _against_published(rows, "like for like", quality.NEURAL[::-1]),
        "like_for_like_flags": quality.LIKE_FOR_LIKE,
        "best": _best(rows),
        "best_first": quality.BEST_FIRST,
        "best_second": quality.BEST_SECOND,
        "adaptation": table(["Share of tv", *(f"{share:.0%}" for share in adaptation.SHARES)], by_share),
    }
