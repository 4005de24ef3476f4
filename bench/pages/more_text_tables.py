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
# Each run's figures, and the project's goal for it.
SHOWN = {
    "copy": (("exact_percent",), "95% exact"),
    "translation-subwords": (("bleu", "unknown_percent"), "Within 0.01 BLEU of the word model"),
    "parse": (("f1", "well_formed_percent"), "F1 70, and above the PCFG"),
    "pcfg": (("f1",), ""),
    "friends-persona": (("perplexity",), "Below the next row"),
    "friends-plain": (("perplexity",), ""),
    "dialogue-reinforced": (TALK, "1.3 times the next row's turns, and a higher distinct-2"),
    "dialogue-small": (TALK, ""),
    "rhyme": (("rhyme_percent", "corpus_rhyme_percent", "chance_rhyme_percent"), "100% rhyme"),
    "ndm-1": (("success_percent", "bleu"), "82% success"),
    **{
        f"bagel-{name}": (("bleu", "slot_error_percent"), {"bagel": "BLEU 0.60"}.get(name, ""))
        for name in FOLDED
    },
}


def _figure(key: str, value: float) -> str:
    return FORMATS.get(key, key.removesuffix("_percent").replace("_", " ") + " {:.1f}%").format(value)


def more_texts(path: Path) -> str:
    found = {row["run"]: row for row in read_json(path)["results"]}
    commands = {name: command for job in JOBS.values() for name, command in job.items()}
    commands |= {f"bagel-{name}": f"{command} --data bagel" for name, command in FOLDED.items()}
    rows = []
    for name, (keys, goal) in SHOWN.items():
        label = f"`{commands[name].replace('{data}/', '')}`" if name in commands else "A treebank PCFG"
        figures = [_figure(key, found[name][key]) for key in keys]
        rows.append([label, ", ".join(figures), goal])
    return table(["Run", "Test figures", "Goal"], rows)
