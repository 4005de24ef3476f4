"""`plot`: a run's learning curves, and whatever its family can show."""

import torch

from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.run_format import read_config, read_json
from train import plots, runs
from train.families import family_named
from train.options import Plot


def run(name: str, options: Plot) -> None:
    bundle, folder = Bundle.load(options.run), options.out or options.run
    with torch.no_grad():
        pictures = family_named(bundle.family).pictures(bundle, options.run, options.input)
    if (options.run / runs.METRICS).exists():
        discriminative = read_config(options.run).get("recipe", {}).get("objective") == "discriminative"
        history = read_json(options.run / runs.METRICS).get("history", [])
        pictures["learning.png"] = plots.learning_curves(bundle.names, history, discriminative)
    folder.mkdir(parents=True, exist_ok=True)
    for file, figure in pictures.items():
        plots.save(figure, folder / file)
        print(folder / file)
