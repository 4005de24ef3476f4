"""Test BLEU and slot error for every model and domain, for seeds 1 to 3."""

from functools import partial
from pathlib import Path

from bench.runs.jobs import FOLDER, SEEDS, Job, Row, evaluated, run_all, save, trained

DOMAINS = ("restaurant", "hotel", "laptop", "tv")
NEURAL, BASELINES = ("encdec", "hlstm", "sclstm"), ("hdc", "knn", "ngram")

LIKE_FOR_LIKE = "--constraint none --rerank categorical --beam 20 --candidates 20"
# Each was chosen on the validation splits.
BEST_FIRST = "--ensemble 3 --rerankers backward --epochs 40 --weight-decay 0.2"
BEST_SECOND = "--objective discriminative --epochs 2"
CONSENSUS = (0, 0.01, 0.02)

# BLEU and slot error in percent, from the RNNLG toolkit's table.
PUBLISHED: dict[str, list[tuple[float, float | None]]] = {
    "hdc": [(0.4260, None), (0.5406, None), (0.3761, None), (0.3919, None)],
    "knn": [(0.5943, 0.60), (0.6745, 1.75), (0.4140, 0.88), (0.4315, 3.69)],
    "ngram": [(0.6422, 8.73), (0.7700, 5.87), (0.2943, 35.64), (0.2976, 38.78)],
    "encdec": [(0.7398, 2.78), (0.8549, 4.69), (0.5108, 4.04), (0.5182, 3.18)],
    "hlstm": [(0.7466, 0.74), (0.8504, 2.67), (0.5134, 1.10), (0.5250, 2.50)],
    "sclstm": [(0.7525, 0.38), (0.8482, 3.07), (0.5116, 0.79), (0.5265, 2.31)],
}


def _row(setting: str, model: str, data: str, seed: int, figures: dict[str, float]) -> Row:
    return {"setting": setting, "model": model, "data": data, "seed": seed} | figures


def _baseline(model: str, data: str, seed: int) -> list[Row]:
    figures = trained(f"{model}-{data}-{seed}", f"{model} --data {data} --seed {seed}", "--overwrite")
    return [_row("default", model, data, seed, figures)]


def _default(data: str, seed: int) -> list[Row]:
    figures = trained(f"checked-{data}-{seed}", f"sclstm --data {data} --seed {seed}")
    return [_row("default", "sclstm", data, seed, figures)]


def _with_lists(model: str, data: str, seed: int) -> list[Row]:
    name = f"{model}-{data}-{seed}"
    figures = trained(name, f"{model} --data {data} --seed {seed} --no-checker")
    settings = {"keyword lists": figures, "like for like": evaluated(name, LIKE_FOR_LIKE)}
    return [_row(setting, model, data, seed, found) for setting, found in settings.items()]


def _best(data: str, seed: int) -> list[Row]:
    first, second = f"ensemble-{data}-{seed}", f"best-{data}-{seed}"
    stages = {
        "ensemble": trained(first, f"sclstm --data {data} --seed {seed} {BEST_FIRST}"),
        "best": trained(second, f"sclstm --init {FOLDER / first} --seed {seed} {BEST_SECOND}"),
    }
    weight = max(CONSENSUS, key=lambda one: evaluated(second, f"--split valid --consensus {one}")["bleu"])
    stages["consensus"] = evaluated(second, f"--consensus {weight}") | {"consensus": weight}
    return [_row(setting, "sclstm", data, seed, figures) for setting, figures in stages.items()]


def run(out: Path) -> None:
    cases = [(data, seed) for data in DOMAINS for seed in SEEDS]
    jobs: list[Job] = [partial(_default, *case) for case in cases]
    jobs += [partial(_with_lists, model, *case) for model in NEURAL[::-1] for case in cases]
    jobs += [partial(_best, data, SEEDS[0]) for data in DOMAINS]
    jobs += [partial(_baseline, model, *case) for model in BASELINES for case in cases]
    save(run_all(jobs), out)
