"""Figures for subwords, copying, parsing, personas, reinforcement, rhyme and the classic planners."""

import json
import os
import re
from functools import partial
from pathlib import Path

from bench.runs.jobs import FOLDER, Job, Row, run_all, save, trained
from bench.runs.pcfg import Pcfg
from bench.runs.texts import TASKS
from rnnlg_cuda.core.run_format import read_json, write_json
from train.engine.runs import METRICS, OUTPUTS
from train.families.acts.aligned import FOLDS
from train.families.acts.loading import load_corpus
from train.families.parse.corpus import load_trees
from train.families.parse.metrics import bracket_figures
from train.readers.files import read_lines

DATA = os.environ.get("RNNLG_DATA", "data")
FOLDED = {
    "bagel": "bagel",
    "planner": "planner",
    "random-plan": "planner --plans 1",
    "ngram": "ngram",
    "sclstm": "sclstm",
}
FRIENDS = "hred --data {data}/friends --max-vocabulary 3000 --hidden 96 --epochs 6 --decode greedy"
TALK = "hred --data {data}/self-dialogue --share 0.3 --max-vocabulary 4000 --hidden 128 --epochs 4"

# Each job's runs, in the order in which they need each other. The cheapest job is first.
JOBS = {
    "copy": {"copy": "seq2seq --copy"},
    "ndm": {"ndm-1": f"{TASKS} --seed 1"},
    "rhyme": {"rhyme": "poetry --data {data}/quatrains --hidden 64 --epochs 1 --rhyme"},
    "persona": {"friends-persona": f"{FRIENDS} --persona", "friends-plain": FRIENDS},
    "reinforcement": {
        "dialogue-small": f"{TALK} --decode greedy",
        "dialogue-reinforced": f"hred --init {FOLDER}/dialogue-small --reinforce --share 0.1",
    },
    "parse": {"parse": "parse --data {data}/treebank/masc --more-trees {data}/treebank/gum-automatic.mrg.gz"},
    "subwords": {"translation-subwords": "seq2seq --data multi30k --tokens subwords"},
}


def rows_of(job: str) -> list[Row]:
    rows = []
    for name, command in JOBS[job].items():
        figures = trained(name, command.format(data=DATA))
        minutes = sum(read_json(FOLDER / name / METRICS)["epoch_seconds"]) / 60
        rows.append({"run": name, "minutes": minutes} | figures)
    return rows


def folded(name: str) -> list[Row]:
    """One BLEU over all ten folds of the BAGEL corpus. As in its paper, every name is X."""
    from sacrebleu import BLEU

    def anonymous(text: str) -> str:
        return re.sub(r"\bX\w+", "X", text)

    outputs, references, errors, slots = dict[str, str](), dict[str, list[str]](), 0.0, 0.0
    for seed in range(1, FOLDS + 1):
        again = "--resume" if name == "sclstm" else "--overwrite"
        figures = trained(run := f"bagel-{name}-{seed}", f"{FOLDED[name]} --data bagel --seed {seed}", again)
        errors, slots = errors + figures["total_errors"], slots + figures["slots"]
        for example, line in zip(
            load_corpus("bagel", seed).test, read_lines(FOLDER / run / OUTPUTS), strict=True
        ):
            outputs[example.act.source] = anonymous(json.loads(line)["outputs"][0])
            references.setdefault(example.act.source, []).append(anonymous(example.text))
    sides = list(zip(*references.values(), strict=True))
    bleu = BLEU(lowercase=True, force=True).corpus_score(list(outputs.values()), sides).score / 100
    return [{"run": f"bagel-{name}", "bleu": bleu, "slot_error_percent": 100 * errors / slots}]


def pcfg() -> list[Row]:
    """It learns from the same trees as the parser."""
    if not (saved := FOLDER / "pcfg.json").exists():
        corpus = load_trees(f"{DATA}/treebank/masc", 1, f"{DATA}/treebank/gum-automatic.mrg.gz")
        grammar = Pcfg(corpus.train)
        FOLDER.mkdir(parents=True, exist_ok=True)
        write_json(saved, bracket_figures([grammar.parse(tree.words) for tree in corpus.test], corpus.test))
    return [{"run": "pcfg"} | read_json(saved)]


def run(out: Path) -> None:
    jobs: list[Job] = [*(partial(folded, name) for name in FOLDED), pcfg]
    save(run_all([*jobs, *(partial(rows_of, job) for job in JOBS)]), out)
