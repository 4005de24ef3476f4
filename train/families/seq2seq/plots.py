"""Draws the attention over a source, and the encodings of the test inputs."""

from pathlib import Path

import numpy as np

from rnnlg_cuda.core.sentences import trace_of
from rnnlg_cuda.core.texts import TextGenerator
from rnnlg_cuda.families.seq2seq.conditions import turns_in
from rnnlg_cuda.families.seq2seq.family import FAMILY
from rnnlg_cuda.families.seq2seq.generation import PairBundle, best_ids, conditioner, conditions_of
from rnnlg_cuda.families.seq2seq.seq2seq import Seq2seq
from rnnlg_cuda.text import EOS
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS
from rnnlg_cuda.text.turns import Turns
from train.engine import plots, runs
from train.engine.task import Pictures

PLOTTED = 600


def alignment(bundle: PairBundle, turns: Turns) -> tuple[list[str], list[str], np.ndarray]:
    """The best output's tokens, the source's, and the (T,S) attention weights."""
    network = bundle.networks[0]
    assert isinstance(network, Seq2seq)
    (condition,) = conditions_of(bundle, [turns])
    ids = best_ids(bundle, [condition], 1, False)[0][0]
    made = conditioner(bundle)
    read = made.window(turns, made.source_tokens)
    words = [token.strip() for turn in read for token, _ in (*turn, ("(end)", EOS))]
    order = (
        [*reversed(range(len(words) - 1)), len(words) - 1] if network.backwards else list(range(len(words)))
    )
    said = [token.strip() for token in made.tokens(condition, ids)]
    return [*said, "(end)"], words, trace_of(network, condition, ids)[:, order]


def pictures(bundle: PairBundle, run: Path, text: str | None) -> Pictures:
    network, drawn = bundle.networks[0], {}
    assert isinstance(network, TextGenerator)
    lines = [line for line in runs.read_inputs(run) if len(line) < MAX_INPUT_TOKENS]
    inputs = [FAMILY.read(bundle.codec, line) for line in lines[:: max(1, len(lines) // PLOTTED)]]
    conditions = conditions_of(bundle, inputs)
    if not inputs or not any(map(turns_in, conditions)):
        return {}
    if isinstance(network, Seq2seq) and network.decoder.first is not None:
        turns = (
            FAMILY.read(bundle.codec, text)
            if text
            else min(inputs, key=lambda t: abs(len(" ".join(t).split()) - 13))
        )
        drawn["attention.png"] = plots.attention(turns[-1], *alignment(bundle, turns))
    labels = [turns[-1] for turns in inputs]
    vectors = network.encoding(network.inputs(conditions)).numpy()
    groups = [" ".join(label.split()[:2]) for label in labels]
    return drawn | {"encodings.png": plots.projection("Encodings of test inputs", vectors, labels, groups)}
