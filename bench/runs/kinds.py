"""Test figures for selective generation, captions and handwriting, cheapest first.

$RNNLG_DATA must hold robocup, weathergov, flickr8k and unipen.
"""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.runs.jobs import FOLDER, SEEDS, Job, Row, evaluated, run_all, save, trained
from bench.runs.neighbours import nearest_texts
from bench.runs.recogniser import trained_recogniser
from rnnlg_cuda.core.run_format import read_config, read_json
from rnnlg_cuda.families.handwriting.generation import samples_of
from rnnlg_cuda.families.handwriting.ink import Line
from rnnlg_cuda.loading import load_bundle
from train.engine.runs import METRICS
from train.families.handwriting.corpus import load_lines
from train.families.handwriting.task import sampled_texts
from train.families.selective.corpus import load_examples
from train.families.selective.metrics import record_figures

DATA = os.environ.get("RNNLG_DATA", "data")
ROBOCUP, CAPTION = (
    f"selective --data {DATA}/robocup --epochs 25",
    f"caption --data {DATA}/flickr8k --image-size 160 --epochs 4",
)
HANDWRITING = f"handwriting --data {DATA}/unipen --longest 50 --epochs 16"
BIASES = (0, 1, 3)
NUMBER_WEIGHTS = (0.25, 0.5, 1, 2, 4)

RUNS = {
    "harbour": "selective",
    **{f"robocup-{seed}": f"{ROBOCUP} --seed {seed}" for seed in SEEDS},
    **{f"robocup-none-{seed}": f"{ROBOCUP} --seed {seed} --selector none" for seed in SEEDS},
    "weathergov": f"selective --data {DATA}/weathergov --epochs 40 --hidden 128 --ensemble 3",
    "flickr8k": CAPTION,
    "flickr8k-none": f"{CAPTION} --attention none",
    "unipen": HANDWRITING,
    "unipen-none": f"{HANDWRITING} --text none",
}


def neighbour_rows() -> list[Row]:
    """With the weight of numbers that is best on the validation split."""
    corpus = load_examples(f"{DATA}/weathergov", 1)

    def figures(split: str, weight: float) -> dict[str, float]:
        examples = corpus.splits[split]
        return record_figures(
            examples, nearest_texts(corpus.train, [one.records for one in examples], weight)
        )

    weight = max(NUMBER_WEIGHTS, key=lambda weight: figures("valid", weight)["bleu"])
    own = record_figures(corpus.test, [one.text for one in corpus.test])
    return [
        {"run": "weathergov-nearest", "number_weight": weight} | figures("test", weight),
        {"run": "weathergov-references"} | own,
    ]


def legibility(name: str) -> Row:
    """The recogniser's character errors on the test writers' lines, and on samples of the same texts."""
    bundle, config = load_bundle(FOLDER / name).freeze(), read_config(FOLDER / name)
    corpus = load_lines(config["source"]["data"], config["source"]["seed"])
    learnt = [line for line in corpus.train if len(line.text) <= config["recipe"]["longest"]]
    reader = trained_recogniser(bundle.codec, learnt, FOLDER / f"{name}-recogniser.safetensors")
    texts, real = sampled_texts(bundle.codec, corpus.test), {line.text: line for line in corpus.test}
    found = {"real_error_percent": reader.error_percent([real[text] for text in texts])}
    for bias in BIASES:
        drawn = samples_of(replace(bundle, decoding=replace(bundle.decoding, bias=bias)), texts, 1)
        lines = [Line(one.text, one.points) for (one,) in drawn]
        found[f"bias_{bias}_error_percent"] = reader.error_percent(lines)
    return found


def rows_of(name: str) -> list[Row]:
    figures = trained(name, RUNS[name])
    if name.startswith("flickr8k"):
        figures = evaluated(name, "--metrics meteor rouge-l cider")
    if name == "unipen":
        figures |= legibility(name)
    return [{"run": name, "minutes": sum(read_json(FOLDER / name / METRICS)["epoch_seconds"]) / 60} | figures]


def run(out: Path) -> None:
    jobs: list[Job] = [neighbour_rows, *(partial(rows_of, name) for name in RUNS)]
    save(run_all(jobs), out)
