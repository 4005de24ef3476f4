"""Sentences from dialogue acts: `sclstm`, `hlstm`, `encdec` and their baselines."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rnnlg_cuda.core.run_format import CONFIG, checking
from rnnlg_cuda.core.system import Neural, System
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.baselines.base import ActBaseline
from rnnlg_cuda.families.acts.family import FAMILY, ActBundle
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Act, Example
from rnnlg_cuda.families.acts.writing import Writer
from train.console import notice, print_figures
from train.engine.objectives import LossFunction, Objective
from train.engine.task import SAMPLES, Evaluation, Examples, Pictures, Source, decoded
from train.engine.tokens import Encoded, TokenTask, perplexity
from train.families.acts import coverage
from train.families.acts.aligned import aligned_demo
from train.families.acts.baselines import BASELINES
from train.families.acts.corpus import Corpus
from train.families.acts.evidence import corrects, rehearsed, with_evidence
from train.families.acts.fitting import with_checker, with_lone_words, with_phrases
from train.families.acts.loading import NAMES, load_corpus, read_benchmark
from train.families.acts.metrics import FACT_FIGURES, labels_of, score
from train.families.acts.objective import Discriminative
from train.families.acts.options import ActData, ActRecipe, Fit, TrainActs, UseFlags
from train.families.acts.references import references_of
from train.families.acts.report import count_unseen
from train.families.acts.tuning import with_first_beam


def _check_style(codec: Codec, corpus: Corpus) -> None:
    """The benchmark's normaliser must never touch anyone else's text, nor be missing from its own."""
    if codec.style != corpus.style:
        trained = f"the run was trained on text in the {codec.style} style"
        raise InputError(f"{trained}, and {corpus.name} has the {corpus.style} style")


def encode(codec: Codec, examples: Sequence[Example]) -> Encoded:
    meanings = {act: codec.meaning(act, strict=False) for act in {example.act for example in examples}}
    return Encoded([meanings[example.act] for example in examples], list(map(codec.encode, examples)))


def _samples(system: System[Codec, ActDecoding], acts: Sequence[Act]) -> list[Sequence[str]]:
    """The first acts of distinct shapes, each with at least one slot where the corpus has such."""
    shapes = {(act.type, len(act.items)): act for act in reversed(acts[:200]) if not system.unknown(act)}
    shown = sorted(shapes.values(), key=lambda act: abs(len(act.items) - 3))[:SAMPLES]
    found = zip(shown, system.candidates(shown, 1), strict=True)
    rows = [(act.source, "(refused)" if system.refusal(act, best) else best.text) for act, (best,) in found]
    return [("act", "sentence"), *rows]


class ActTask(TokenTask[Corpus, Codec, TrainActs]):
    family, corpora, input_key = FAMILY, NAMES, "act"

    def load(self, source: Source, model: str) -> Corpus:
        """A toolkit configuration gives three files and a domain."""
        if (model, source.get("data")) == ("bagel", "demo"):
            return aligned_demo(int(source["seed"]))
        if "files" in source:
            train, valid, test = map(Path, source["files"])
            return read_benchmark(train, valid, test, source["domain"])
        return load_corpus(str(source["data"]), int(source["seed"]), bool(source.get("skip_bad_rows")))

    def whole(self, corpus: Corpus, recipe: ActData) -> Corpus | None:
        tunes = isinstance(recipe, ActRecipe) and recipe.fine_tunes
        return (
            corpus.whole() if corpus.spare and recipe.share == 1 and not (recipe.no_refit or tunes) else None
        )

    def rows(self, examples: Sequence[Example]) -> list[str]:
        return [ascii((e.act.type, sorted(map(tuple, e.act.items)), e.text.split())) for e in examples]

    def codec(self, model: str, corpus: Corpus, options: TrainActs, earlier: Codec | None) -> Codec:
        if options.architecture.gates_see_act and model != "sclstm":
            raise InputError("--gates-see-act is for sclstm only")
        recipe = options.recipe
        if earlier is None:
            codec = Codec.fit(corpus.train, corpus.style, recipe.min_count, compose=not recipe.no_checker)
        else:
            _check_style(earlier, corpus)
            if recipe.no_checker and earlier.checker:
                raise InputError(f"{recipe.init} has a checker, so --no-checker cannot start from it")
            # Discriminative training never sees a new word, so it could not learn one.
            codec = earlier if recipe.fine_tunes else earlier.extended(corpus.train, recipe.min_count)
        # A run with no checker may have learnt joined acts whole, which a codec that composes never asks for.
        if earlier.checker and not recipe.fine_tunes if earlier else not recipe.no_checker:
            if earlier and not earlier.evidence:
                notice(f"{recipe.init} keeps no sentences, so only what {corpus.name} supports will be said")
            codec = with_lone_words(codec, corpus.train)
            if not (corrects(codec, corpus.train) and codec.evidence and codec.evidence.fluent):
                codec = with_checker(codec, corpus.train)  # which a few corrections could only spoil
            return with_evidence(with_phrases(codec, recipe.phrases), corpus.train)
        return with_phrases(codec, recipe.phrases)

    def networks(self, model: str, options: TrainActs, earlier: list[str] | None) -> list[str]:
        names = super().networks(model, options, earlier)
        added = sorted(set(options.recipe.rerankers) - set(names))
        if added and options.recipe.fine_tunes:
            raise InputError("discriminative training changes generators only; add rerankers in another run")
        return names + added

    def examples(self, bundle: ActBundle, corpus: Corpus, options: TrainActs) -> Examples:
        codec, recipe = bundle.codec, options.recipe
        train, valid = encode(codec, corpus.train), encode(codec, corpus.valid)
        if recipe.init and not recipe.fine_tunes and corrects(codec, corpus.train):
            meanings, sentences = rehearsed(codec, corpus.train)
            train, valid = (Encoded([*one[0], *meanings], [*one[1], *sentences]) for one in (train, valid))
        return dict.fromkeys(bundle.names, (train, valid))

    def objective(
        self,
        bundle: ActBundle,
        network: Any,
        losses: LossFunction,
        splits: tuple[Encoded, Encoded],
        options: TrainActs,
        graphs: bool,
    ) -> Objective:
        if options.recipe.fine_tunes:
            return Discriminative(
                network, losses, bundle.codec, splits, options.recipe, bundle.decoding, graphs
            )
        return super().objective(bundle, network, losses, splits, options, graphs)

    def tuned(self, system: Neural[Codec, ActDecoding], corpus: Corpus) -> ActDecoding:
        return with_first_beam(system, corpus)

    def evaluate(
        self, system: System[Codec, ActDecoding], corpus: Corpus, split: str, n_best: int
    ) -> Evaluation:
        if isinstance(system, Neural):
            _check_style(system.codec, corpus)
        examples = corpus.splits[split]
        acts = [example.act for example in examples]
        if unseen := count_unseen(system.unknown, acts):
            listed = ", ".join(
                [f"{name} ({count})" for name, count in unseen.most_common(6)] + ["..."] * (len(unseen) > 6)
            )
            notice(f"the {split} split has what training lacked, which the model cannot read: {listed}")
        if isinstance(system, Neural) and system.codec.evidence:
            started = time.perf_counter()
            written = Writer(system.bundle, False, system.cuda_graphs).write(acts, n_best)
            outputs, seconds = [[one.text for one in some] for some in written], time.perf_counter() - started
            # The checker steered this search, so its verdict on the result is no error rate.
            scores = score(corpus, examples, outputs, system.codec)
            figures: dict[str, Any] = {key: value for key, value in scores.items() if key not in FACT_FIGURES}
            best = {act: some[0] for act, some in zip(acts, written, strict=True)}
            figures |= coverage.of_outputs(system.codec, corpus.train, best)
        else:
            outputs, seconds = decoded(system, acts, n_best)
            own = system.codec if isinstance(system, Neural) and system.codec.checker else None
            figures = score(corpus, examples, outputs, own)
        if isinstance(system, Neural):
            figures["perplexity"] = perplexity(system.bundle.networks[0], encode(system.codec, examples))
        return Evaluation([act.source for act in acts], outputs, figures, seconds, _samples(system, acts))

    def review(
        self, system: Any, corpus: Corpus, figures: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        if not (isinstance(system, Neural) and (evidence := system.codec.evidence)):
            return {}, []
        tested = {outcome: figures[f"new_{outcome}"] for outcome in coverage.OUTCOMES}
        combinations = tested if evidence.fluent else coverage.leaving_each_out(evidence)
        rows = coverage.rows_not_said(system, corpus.train)
        return {"held_out_combinations": combinations, "rows_not_said": rows}, coverage.described(
            combinations, rows
        )

    def report(self, title: str, figures: Mapping[str, Any], as_json: bool = False) -> None:
        print_figures(title, figures, labels_of(figures), as_json)

    def configure(self, system: Any, flags: UseFlags) -> System[Codec, ActDecoding]:
        if flags.phrases is None:
            return system
        if not isinstance(system, Neural):
            raise InputError("a baseline takes no --phrases")
        return Neural(
            replace(system.bundle, codec=with_phrases(system.codec, flags.phrases)), system.cuda_graphs
        )

    def pictures(self, bundle: ActBundle, run: Path, text: str | None) -> Pictures:
        from train.families.acts.plots import pictures

        return pictures(bundle, run, text)

    def references(self, corpus: Corpus, split: str) -> list[list[str]]:
        return references_of(corpus.style, corpus.splits[split])

    def curve_units(self, recipe: Mapping[str, Any]) -> tuple[str, str]:
        if recipe.get("objective") == "discriminative":
            return Discriminative.figure, Discriminative.figure
        return super().curve_units(recipe)

    def fit_baseline(self, model: str, corpus: Corpus, options: Fit) -> ActBaseline:
        return BASELINES[model][1](corpus, options.baseline, options.recipe.seed)

    def open_baseline(self, run: Path, config: Mapping[str, Any], decoding: None) -> ActBaseline:
        with checking(run / CONFIG):
            kind, _ = BASELINES[config["model"]]
        return kind.from_json(config.get("baseline"))


TASK = ActTask()
