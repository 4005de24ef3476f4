"""`plot`: a run's learning curves, and its gates or attention over one sentence."""

import json
from pathlib import Path

import numpy as np
import torch

from rnnlg_cuda import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.candidates import best_sentences
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.models.writer import Writer
from rnnlg_cuda.run_format import read_config, read_json
from rnnlg_cuda.text import Act, Codec, parse_act
from train import plots, runs
from train.corpora.files import read_text
from train.options import Plot

SHOWCASE_SLOTS = 4


def _showcase(run: Path, codec: Codec) -> Act:
    """A test act with several different slots."""
    if not (run / runs.OUTPUTS).exists():
        raise InputError(f"{run} has no test outputs to take an act from; give --act")
    try:
        acts = [
            parse_act(json.loads(line)["act"]) for line in read_text(run / runs.OUTPUTS).split("\n") if line
        ]
        known = [act for act in acts if not codec.unseen(act)]
        return min(
            known,
            key=lambda act: (abs(len({item.slot for item in act.items}) - SHOWCASE_SLOTS), len(act.items)),
        )
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{run / runs.OUTPUTS} has no act that the model knows; give --act") from None


@torch.no_grad()
def trace(bundle: Bundle, act: Act) -> tuple[list[str], list[str], np.ndarray]:
    """The best sentence's tokens with its boundaries, the act's features, and the (T,L) gates or weights."""
    codec, network = bundle.codec, bundle.networks[0]
    assert isinstance(network, Writer)
    meaning = codec.meaning(act)
    ids = best_sentences(bundle.networks, codec, [meaning], bundle.decoding)[0][0]
    values = network.read(Sentences(network, [meaning], [ids]).batch(torch.tensor([0]), len(ids) + 1)).trace
    assert values is not None
    columns = list(meaning.features) if "d0" in network.FIELDS else list(range(len(meaning.features)))
    pairs = (codec.ontology.features[feature] for feature in meaning.features)
    features = [
        slot if value == "_1" else f"{slot} = {value.replace('_', 'value ', value[0] == '_')}"
        for slot, value in pairs
    ]
    words = [codec.vocabulary.tokens[index].removeprefix("##").removesuffix("@@") for index in ids]
    return ["(start)", *words, "(end)"], features, values[:, 0, columns].numpy()


def run(name: str, options: Plot) -> None:
    bundle, folder = Bundle.load(options.run), options.out or options.run
    act = parse_act(options.act) if options.act else _showcase(options.run, bundle.codec)
    words, features, values = trace(bundle, act)
    if bundle.names[0] == "encdec":  # attention at a step is for the word that it predicts
        pictures = {"attention.png": plots.attention(act.source, words[1:], features, values)}
    else:  # a gate closes on the word just read
        pictures = {"gates.png": plots.gates(act.source, words[:-1], features, values)}
    if (options.run / runs.METRICS).exists():
        discriminative = read_config(options.run).get("recipe", {}).get("objective") == "discriminative"
        history = read_json(options.run / runs.METRICS).get("history", [])
        pictures["learning.png"] = plots.learning_curves(bundle.names, history, discriminative)
    folder.mkdir(parents=True, exist_ok=True)
    for file, figure in pictures.items():
        plots.save(figure, folder / file)
        print(folder / file)
