"""Draws how an act's features are used up, or attended to, over a sentence."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from rnnlg_cuda.core.sentences import trace_of
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.family import ActBundle
from rnnlg_cuda.families.acts.generation import best_sentences
from rnnlg_cuda.families.acts.network import ActGenerator
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Act, parse_act
from rnnlg_cuda.families.acts.text.objects import read_act
from train.engine import plots, runs
from train.engine.task import Pictures

SHOWCASE_SLOTS = 4


def _showcase(run: Path, codec: Codec) -> Act:
    """A test act with several different slots."""
    known = [act for act in map(parse_act, runs.read_inputs(run, "act")) if not codec.unseen(act)]
    if not known:
        raise InputError(f"{run / runs.OUTPUTS} has no act that the model knows; give --input")
    return min(
        known, key=lambda a: (abs(len({item.slot for item in a.items}) - SHOWCASE_SLOTS), len(a.items))
    )


@torch.no_grad()
def trace(bundle: ActBundle, act: Act) -> tuple[list[str], list[str], np.ndarray]:
    """The best sentence's tokens with its boundaries, the act's features, and the (T,L) gates or weights."""
    codec, network = bundle.codec, bundle.networks[0]
    assert isinstance(network, ActGenerator)
    meaning = codec.meaning(act)
    ids = best_sentences(bundle.networks, codec, [meaning], bundle.decoding)[0][0]
    columns = list(meaning.features) if "d0" in network.FIELDS else list(range(len(meaning.features)))
    pairs = (codec.ontology.features[feature] for feature in meaning.features)
    features = [
        slot if value == "_1" else f"{slot} = {value.replace('_', 'value ', value[0] == '_')}"
        for slot, value in pairs
    ]
    words = [codec.vocabulary.tokens[index].removeprefix("##").removesuffix("@@") for index in ids]
    return ["(start)", *words, "(end)"], features, trace_of(network, meaning, ids)[:, columns]


def _gates(act: str, words: Sequence[str], features: Sequence[str], values: np.ndarray) -> Figure:
    figure, axes = plots.over_words(act, words, 3.8)
    lines = axes.plot(values, marker="o", markersize=4, linewidth=2, alpha=0.85)
    for text in axes.legend(
        lines, features, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
    ).get_texts():
        text.set_parse_math(False)
    axes.set(ylim=(-0.04, 1.04), ylabel="left to say, after each word")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.2)
    return figure


def pictures(bundle: ActBundle, run: Path, text: str | None) -> Pictures:
    act = read_act(text, slots=bundle.codec.slots) if text else _showcase(run, bundle.codec)
    words, features, values = trace(bundle, act)
    if bundle.model == "encdec":  # attention at a step is for the word that it predicts
        return {"attention.png": plots.attention(act.source, words[1:], features, values)}
    # A gate closes on the word that is read.
    return {"gates.png": _gates(act.source, words[:-1], features, values)}
