"""laptop → tv: test figures by the share of tv's data that is used, for seeds 1 to 3."""

from functools import partial
from pathlib import Path

from bench.runs.jobs import FOLDER, SEEDS, Row, rnnlg, run_all, save, trained

SHARES = (0.01, 0.05, 0.2, 1.0)
DISCRIMINATIVE = "--objective discriminative --epochs 2"
METHODS = ("from scratch", "fine-tuned", "counterfeited", "discriminative")


def _source(seed: int) -> list[Row]:
    trained(f"sclstm-laptop-{seed}", f"sclstm --data laptop --seed {seed} --no-checker")
    return []


def _adapted(share: float, seed: int) -> list[Row]:
    source, rows = f"sclstm-laptop-{seed}", []
    tag, target = f"{share}-{seed}", f"sclstm --data tv --share {share} --seed {seed} --no-checker"
    # Counterfeiting takes its slots and values from the same share of tv, so nothing leaks in.
    fake = FOLDER / f"fake-data-{tag}"
    if not fake.exists():
        rnnlg(f"counterfeit --source laptop --target tv --share {share} --seed {seed} --out {fake}")
    trained(f"fake-{tag}", f"sclstm --data {fake} --seed {seed} --epochs 10 --no-checker")
    commands = {
        "from scratch": target,
        "fine-tuned": f"{target} --init {FOLDER / source}",
        "counterfeited": f"{target} --init {FOLDER}/fake-{tag}",
        "discriminative": f"{target} --init {FOLDER}/counterfeited-{tag} {DISCRIMINATIVE}",
    }
    for method, command in commands.items():
        figures = trained(f"{method.replace(' ', '-')}-{tag}", command)
        rows.append({"method": method, "share": share, "seed": seed} | figures)
    return rows


def run(out: Path) -> None:
    run_all([partial(_source, seed) for seed in SEEDS])
    save(run_all([partial(_adapted, share, seed) for share in SHARES[::-1] for seed in SEEDS]), out)
