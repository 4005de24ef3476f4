"""The table for subwords, copying, parsing, personas, reinforcement, rhyme and the classic planners."""

from pathlib import Path

from bench.pages.markdown import table
from bench.runs.more_texts import FOLDED, JOBS
from rnnlg_cuda.core.run_format import read_json

FORMATS = {
    "bleu": "BLEU {:.3f}",
    "f1": "F1 {:.1f}",
    "perplexity": "perplexity {:.2f}",
    "simulated_turns": "{:.2f} simulated turns",
    "simulated_distinct_2": "their distinct-2 {:.3f}",
    "distinct_2": "test replies' distinct-2 {:.4f}",
}
TALK = ("simulated_turns", "simulated_distinct_2", "distinct_2", "perplexity")
SHOWN = {
    "copy": ("exact_percent",),
    "translation-subwords": ("bleu", "unknown_percent"),
    "parse": ("f1", "well_formed_percent"),
    "pcfg": ("f1",),
    "friends-persona": ("perplexity",),
    "friends-plain": ("perplexity",),
    "dialogue-reinforced": TALK,
    "dialogue-small": TALK,
    "rhyme": ("rhyme_percent", "corpus_rhyme_percent", "chance_rhyme_percent"),
    "ndm-1": ("success_percent", "bleu"),
    **{f"bagel-{name}": ("bleu", "slot_error_percent") for name in FOLDED},
}


def _figure(key: str, value: float) -> str:
    return FORMATS.get(key, key.removesuffix("_percent").replace("_", " ") + " {:.1f}%").format(value)


def more_texts(path: Path) -> str:
    found = {row["run"]: row for row in read_json(path)["results"]}
    commands = {name: command for job in JOBS.values() for name, command in job.items()}
    commands |= {f"bagel-{name}": f"{command} --data bagel" for name, command in FOLDED.items()}
    rows = []
    for name, keys in SHOWN.items():
        label = f"`{commands[name].replace('{data}/', '')}`" if name in commands else "A treebank PCFG"
        figures = [_figure(key, found[name][key]) for key in keys]
        rows.append([label, ", ".join(figures)])
    return table(["Run", "Test figures"], rows)
