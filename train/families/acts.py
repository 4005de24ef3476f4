"""Sentences from dialogue acts: `sclstm`, `hlstm`, `encdec` and their baselines."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from rnnlg_cuda import InputError
from rnnlg_cuda.models.acts import ActWriter
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.candidates import best_sentences
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.text import Act, Codec, Example, parse_act
from train import runs
from train.console import notice
from train.corpora import Corpus, load_corpus, read_benchmark
from train.encoding import Encoded, perplexity
from train.families import SAMPLES, Evaluation, Lessons, Pictures, Source
from train.metrics import score
from train.recipe import Recipe
from train.systems import Neural, System
from train.training_options import Acts

SHOWCASE_SLOTS = 4


def load(source: Source, model: str = "") -> Corpus:
    """A toolkit configuration gives three files and a domain."""
    if "files" in source:
        train, valid, test = map(Path, source["files"])
        return read_benchmark(train, valid, test, source["domain"])
    return load_corpus(str(source["data"]), int(source["seed"]))


def _check_style(codec: Codec, corpus: Corpus) -> None:
    """The benchmark's normaliser must never touch anyone else's text, nor be missing from its own."""
    if codec.style != corpus.style:
        trained = f"the run was trained on text in the {codec.style} style"
        raise InputError(f"{trained}, and {corpus.name} has the {corpus.style} style")


def parts(model: str, corpus: Corpus, options: Acts, earlier: Bundle | None) -> tuple[list[str], Codec]:
    recipe = options.recipe
    if options.architecture.gates_see_act and model != "sclstm":
        raise InputError("--gates-see-act is for sclstm only")
    if earlier is None:
        names = [model] * recipe.ensemble + sorted(set(recipe.rerankers))
        return names, Codec.fit(corpus.train, corpus.style, recipe.min_count)
    _check_style(earlier.codec, corpus)
    added = sorted(set(recipe.rerankers) - set(earlier.names))
    if not recipe.discriminative:
        return earlier.names + added, earlier.codec.extended(corpus.train, recipe.min_count)
    if added:
        raise InputError("discriminative training changes generators only; add rerankers in another run")
    return earlier.names, earlier.codec  # it never sees a new word, so it could not learn one


def encode(codec: Codec, examples: Sequence[Example]) -> Encoded:
    meanings = {act: codec.meaning(act, strict=False) for act in {example.act for example in examples}}
    return Encoded([meanings[example.act] for example in examples], list(map(codec.encode, examples)))


def lessons(bundle: Bundle, corpus: Corpus, recipe: Recipe) -> Lessons:
    return dict.fromkeys(
        bundle.names, (encode(bundle.codec, corpus.train), encode(bundle.codec, corpus.valid))
    )


def evaluate(system: System, corpus: Corpus, split: str, n_best: int) -> Evaluation:
    if isinstance(system, Neural):
        _check_style(system.bundle.codec, corpus)
    examples = corpus.splits[split]
    acts = [example.act for example in examples]
    unseen: Counter[str] = Counter()
    for act, count in Counter(acts).items():
        unseen.update(dict.fromkeys(system.unknown(act), count))
    if unseen:
        listed = [f"{name} ({count})" for name, count in unseen.most_common(6)] + ["..."] * (len(unseen) > 6)
        notice(
            f"the {split} split has what training lacked, which the model cannot read: {', '.join(listed)}"
        )
    started = time.perf_counter()
    outputs = system.write(acts, n_best, readable=False)
    seconds = time.perf_counter() - started
    figures = score(corpus, examples, outputs)
    if isinstance(system, Neural):
        figures["perplexity"] = perplexity(system.bundle.networks[0], encode(system.bundle.codec, examples))
    return Evaluation([act.source for act in acts], outputs, figures, seconds, _samples(system, acts))


def _samples(system: System, acts: Sequence[Act]) -> list[Sequence[str]]:
    """The first acts of distinct shapes, each with at least one slot where the corpus has such."""
    shapes = {(act.type, len(act.items)): act for act in reversed(acts[:200]) if not system.unknown(act)}
    shown = sorted(shapes.values(), key=lambda act: abs(len(act.items) - 3))[:SAMPLES]
    return [
        ("act", "sentence"),
        *((a.source, best) for a, (best,) in zip(shown, system.write(shown, 1), strict=True)),
    ]


def _showcase(run: Path, codec: Codec) -> Act:
    """A test act with several different slots."""
    known = [act for act in map(parse_act, runs.read_inputs(run)) if not codec.unseen(act)]
    if not known:
        raise InputError(f"{run / runs.OUTPUTS} has no act that the model knows; give --input")
    return min(
        known, key=lambda a: (abs(len({item.slot for item in a.items}) - SHOWCASE_SLOTS), len(a.items))
    )


@torch.no_grad()
def trace(bundle: Bundle, act: Act) -> tuple[list[str], list[str], np.ndarray]:
    """The best sentence's tokens with its boundaries, the act's features, and the (T,L) gates or weights."""
    codec, network = bundle.codec, bundle.networks[0]
    assert isinstance(network, ActWriter)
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


def pictures(bundle: Bundle, run: Path, text: str | None) -> Pictures:
    from train import plots

    act = parse_act(text) if text else _showcase(run, bundle.codec)
    words, features, values = trace(bundle, act)
    if bundle.model == "encdec":  # attention at a step is for the word that it predicts
        return {"attention.png": plots.attention(act.source, words[1:], features, values)}
    return {
        "gates.png": plots.gates(act.source, words[:-1], features, values)
    }  # a gate closes on the word read
