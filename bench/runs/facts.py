"""Whether sentences say their facts and nothing else, with default settings, by judges that share nothing
with the checker. Each run is also decoded without its evidence, and then without its checker too."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.runs import german, judge
from bench.runs.jobs import FOLDER, Row, run_all, save, trained
from bench.runs.quality import DOMAINS
from rnnlg_cuda import InputError
from rnnlg_cuda.core.family import Candidate
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.families.acts.ranking import COMPOSED
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Example
from rnnlg_cuda.loading import load_bundle
from train.corpora import Corpus, load_corpus
from train.families.acts.options import N_BEST
from train.metrics import score

Judge = Callable[[dict[str, str]], dict[str, float]]  # given each distinct act's output


def _by_patterns(patterns: Callable[[str, str], judge.Verdict], outputs: dict[str, str]) -> dict[str, float]:
    verdicts = [patterns(act, text) for act, text in outputs.items()]
    return {"wrong_percent": 100 * sum(len(v.errors) for v in verdicts) / sum(v.facts for v in verdicts)}


def _copied(outputs: dict[str, str]) -> dict[str, float]:
    values = [(v, text) for act, text in outputs.items() for v in re.findall(r'="([^"]+)"', act)]
    said = [value.lower() in text.lower() for value, text in values if value not in ("none", "yes", "no")]
    return {"wrong_percent": 100 * said.count(False) / len(said)}


def _german(outputs: dict[str, str]) -> dict[str, float]:
    return {
        "wrong_percent": 100 * sum(not german.fully_right(*pair) for pair in outputs.items()) / len(outputs)
    }


JUDGES: dict[str, Judge | None] = {
    "e2e": partial(_by_patterns, judge.e2e),
    "viggo": partial(_by_patterns, judge.viggo),
    "multiwoz": _copied,
    "fewshotwoz/restaurant": None,
    "fewshotwoz/laptop": None,
    "german": _german,
    **dict.fromkeys(DOMAINS),
}


def _source(name: str) -> str:
    if name == "german":
        return str(german.write(FOLDER / "german-corpus"))
    return name if name in ("e2e", *DOMAINS) else str(Path(os.environ["RNNLG_DATA"], name))


def _said(system: Neural, acts: list[str]) -> dict[str, Candidate]:
    """What `generate` prints, for each act that it does not refuse."""
    read = {}
    for act in acts:
        with suppress(InputError):
            read[act] = system.read(act)
    found = zip(read.items(), system.candidates(list(read.values()), 1), strict=True)
    return {act: best for (act, given), (best,) in found if not system.refusal(given, best)}


def _bleu(system: Neural, corpus: Corpus, examples: list[Example], judging: Codec) -> float:
    n = N_BEST if corpus.style == "benchmark" else 1
    outputs = system.lines([example.act for example in examples], n, for_scoring=True)
    return score(corpus, examples, outputs, judging)["bleu"]


def measured(name: str) -> list[Row]:
    folder, data = f"facts-{name.replace('/', '-')}", _source(name)
    trained(folder, f"sclstm --data {data}")
    knn = trained(f"{folder}-knn", f"knn --data {data}", "--overwrite")["bleu"]
    corpus, bundle = load_corpus(data, 1), load_bundle(FOLDER / folder).freeze()
    acts = list(dict.fromkeys(example.act.source for example in corpus.test))
    bare = replace(bundle.codec, evidence=None)
    systems = [
        Neural(replace(bundle, codec=codec)) for codec in (bundle.codec, bare, replace(bare, checker=None))
    ]
    rows = []
    for system in systems[::2]:
        best = _said(system, acts)
        texts = {act: one.text for act, one in best.items()}
        shares = {
            "refused_percent": 1 - len(best) / len(acts),
            "loop_percent": sum(map(judge.loops, texts.values())) / len(best),
            "composed_percent": sum(COMPOSED in one.problems for one in best.values()) / len(best),
        }
        row = {"data": name, "checker": bool(system.codec.checker), "acts": len(acts), "knn": knn}
        row |= {"bleu": _bleu(system, corpus, corpus.test, bundle.codec)}
        row |= {key: 100 * share for key, share in shares.items()}
        if system.codec.checker:
            row["bleu_without_evidence"] = _bleu(systems[1], corpus, corpus.test, bundle.codec)
            if name == "e2e":
                row["valid_bleu"] = _bleu(system, corpus, corpus.valid, bundle.codec)
            lines = (json.dumps({"act": act, **vars(one)}, ensure_ascii=False) for act, one in best.items())
            (FOLDER / f"{folder}.jsonl").write_text("\n".join(lines) + "\n")  # for a person to read
        rows.append(row | (by(texts) if (by := JUDGES[name]) else {}))
    return rows


def run(out: Path) -> None:
    if "RNNLG_DATA" not in os.environ:
        raise InputError("RNNLG_DATA must name a folder that holds viggo, multiwoz and fewshotwoz")
    save(run_all([partial(measured, name) for name in JUDGES]), out)
