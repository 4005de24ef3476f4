"""Translation and open dialogue: `seq2seq`, `hred` and `vhred`. A pair is read as a dialogue of two turns."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rnnlg_cuda.core.network import Losses
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.core.tokens import Batch
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.seq2seq.conditions import ANYONE, Conditions, turns_in
from rnnlg_cuda.families.seq2seq.family import FAMILY
from rnnlg_cuda.families.seq2seq.generation import PairBundle, conditioner, people
from rnnlg_cuda.families.seq2seq.options import ReplyDecoding
from rnnlg_cuda.families.seq2seq.vhred import Vhred
from rnnlg_cuda.loading import load_bundle
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import UNK
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS, TextCodec
from rnnlg_cuda.text.turns import TURN_END, Turns
from train.console import notice
from train.engine.objectives import LossFunction, Objective
from train.engine.task import Evaluation, Examples, Pictures, Source, best_of, decoded, samples
from train.engine.tokens import UNCONDITIONED, Encoded, TokenTask, perplexity, starting_lexicon
from train.families.seq2seq.copying import name_ends, with_hidden_words
from train.families.seq2seq.corpus import load_pairs
from train.families.seq2seq.examples import FEWEST_TURNS, encode, speakers_in
from train.families.seq2seq.metrics import exchanges, pair_figures, print_pair_figures
from train.families.seq2seq.options import TrainOnPairs
from train.families.seq2seq.reinforcement import Reinforcement
from train.families.seq2seq.simulation import simulate, simulated_figures
from train.families.seq2seq.starting import start_from_lm
from train.readers.texts import Texts

Pairs = Texts[Turns]


def _check_kind(codec: TextCodec, corpus: Pairs) -> None:
    if corpus.dialogue == bool(codec.foreign):
        kinds = ("pairs of sentences", "dialogues")
        raise InputError(
            f"the run is for {kinds[not corpus.dialogue]}, and {corpus.name} holds {kinds[corpus.dialogue]}"
        )


def _check_switches(model: str, corpus: Pairs, options: TrainOnPairs) -> None:
    recipe = options.recipe
    if options.decoding.mmi and (recipe.copy or not corpus.dialogue):
        raise InputError("--mmi is for models of dialogue" + " that do not copy" * corpus.dialogue)
    if recipe.copy and model != "seq2seq":
        raise InputError("--copy is for seq2seq")
    if recipe.persona and model != "hred":
        raise InputError("--persona is for hred")
    if recipe.reinforce and (model == "vhred" or recipe.copy or recipe.persona or not corpus.dialogue):
        raise InputError("--reinforce is for hred and seq2seq on dialogues, without --copy or --persona")


def _speakers(corpus: Pairs, options: TrainOnPairs, earlier: TextCodec | None) -> tuple[str, ...]:
    if not options.recipe.persona:
        return ()
    if earlier and earlier.addressees != options.recipe.addressees:
        raise InputError(f"--addressees must stay as it is in {options.recipe.init}")
    if not (names := [*(earlier.speakers if earlier else ()), *speakers_in(corpus.train)]):
        raise InputError(f"--persona needs a speaker with {FEWEST_TURNS} replies in the training split")
    return tuple(dict.fromkeys(names))


class Seq2seqTask(TokenTask[Pairs, TextCodec, TrainOnPairs]):
    family = FAMILY

    def load(self, source: Source, model: str) -> Pairs:
        dialogue = model != "seq2seq"
        switches = source.get("copy", False), source.get("persona", False)
        corpus = load_pairs(source["data"], source["seed"], source.get("languages", ()), dialogue, *switches)
        if dialogue and not corpus.dialogue:
            raise InputError(f"{corpus.name} holds pairs of sentences, and {model} needs dialogues")
        return corpus

    def codec(self, model: str, corpus: Pairs, options: TrainOnPairs, earlier: TextCodec | None) -> TextCodec:
        _check_switches(model, corpus, options)
        if earlier:
            _check_kind(earlier, corpus)
        codec = earlier if earlier and options.recipe.reinforce else self._grown(corpus, options, earlier)
        if options.recipe.copy:
            ends = name_ends(Conditions(codec, vars(options.architecture)["context"]), corpus.train)
            codec = replace(codec, name_ends=ends.union((earlier and earlier.name_ends) or ()))
        people(codec, options.decoding)  # a wrong name must not wait for the end of training
        return codec

    def _grown(self, corpus: Pairs, options: TrainOnPairs, earlier: TextCodec | None) -> TextCodec:
        recipe = options.recipe
        if recipe.copy and corpus.unit == "words":  # so that a file name is copied in one step
            corpus = replace(corpus, unit="compounds")
        limits = recipe.min_count, recipe.max_vocabulary
        target = starting_lexicon(recipe, corpus, earlier.target if earlier else None)
        if corpus.dialogue:
            target = target.grown((turn for turns in corpus.train for turn in turns), *limits)
            return TextCodec(target, None, _speakers(corpus, options, earlier), recipe.addressees)
        sources, targets = zip(*corpus.train, strict=True)
        foreign = earlier.source if earlier else target
        return TextCodec(target.grown(targets, *limits), foreign.grown(sources, *limits))

    def networks(self, model: str, options: TrainOnPairs, earlier: list[str] | None) -> list[str]:
        name = "pointer" if options.recipe.copy else "persona" if options.recipe.persona else model
        if earlier and earlier[0] != name:
            flag = "--copy" if model == "seq2seq" else "--persona"
            raise InputError(
                f"{options.recipe.init} was trained with{'out' * (name != model)} {flag}; do the same"
            )
        return super().networks(name, options, earlier)

    def initialise(self, bundle: PairBundle, options: TrainOnPairs) -> None:
        super().initialise(bundle, options)
        if lm := options.recipe.decoder_from or options.recipe.embeddings_from:
            start_from_lm(bundle, lm, decoder=bool(options.recipe.decoder_from))

    def examples(self, bundle: PairBundle, corpus: Pairs, options: TrainOnPairs) -> Examples:
        if options.recipe.reinforce:
            return {bundle.names[0]: (corpus.train, corpus.valid)}
        longest, made = options.recipe.longest, conditioner(bundle)

        def short(pair: tuple[Any, Any]) -> bool:
            return max(map(len, (*turns_in(pair[0]), pair[1]))) <= longest

        pairs = list(zip(*encode(bundle, corpus.train), strict=True))
        kept = list(filter(short, pairs))
        if not kept:
            raise InputError(f"every training pair has more than {longest} tokens; raise --longest")
        if len(kept) < len(pairs):
            notice(f"passed over {len(pairs) - len(kept):,} training pairs with more than {longest} tokens")
        if bundle.codec.addressees:  # so that it can also reply to a stranger
            some = kept[1 :: UNCONDITIONED + 1]
            kept[1 :: UNCONDITIONED + 1] = [(read._replace(addressee=ANYONE), ids) for read, ids in some]
        if made.copies:
            kept += filter(short, with_hidden_words(made, corpus.train))
        elif corpus.dialogue:  # so that the network is also the language model that MMI needs
            kept += [(made.of(()), ids) for read, ids in kept[::UNCONDITIONED] if turns_in(read)]
        return {bundle.names[0]: (Encoded(*zip(*kept, strict=True)), encode(bundle, corpus.valid))}

    def decoding(self, bundle: PairBundle, split: Any) -> Decoding:
        return super().decoding(bundle, split) if isinstance(split, Encoded) else bundle.decoding

    def describe(self, split: Any) -> str:
        return super().describe(split) if isinstance(split, Encoded) else f"{len(split):,} dialogues"

    def objective(
        self,
        bundle: PairBundle,
        network: Any,
        losses: LossFunction,
        splits: tuple[Any, Any],
        options: TrainOnPairs,
        graphs: bool,
    ) -> Objective:
        if not (options.recipe.reinforce and options.recipe.init):
            return super().objective(bundle, network, losses, splits, options, graphs)
        judge = load_bundle(options.recipe.init).to(network.device, network.words.dtype).networks[0]
        alone = replace(bundle, names=bundle.names[:1], networks=[network])
        return Reinforcement(alone, judge, losses, splits, options.recipe.batch_size)

    def curve_units(self, recipe: Mapping[str, Any]) -> tuple[str, str]:
        return (
            ("cost a row", Reinforcement.figure) if recipe.get("reinforce") else super().curve_units(recipe)
        )

    def evaluate(
        self, system: Neural[TextCodec, ReplyDecoding], corpus: Pairs, split: str, n_best: int
    ) -> Evaluation:
        bundle, network = system.bundle, system.bundle.networks[0]
        _check_kind(bundle.codec, corpus)
        inputs, references = exchanges(corpus.splits[split])
        if not corpus.dialogue and (
            cut := sum(len(bundle.codec.source.encode(s)) > MAX_INPUT_TOKENS for (s,) in inputs)
        ):
            notice(f"only the first {MAX_INPUT_TOKENS:,} tokens were read of {cut:,} sentences")
        encoded, target = encode(bundle, corpus.splits[split]), bundle.codec.target
        outputs, seconds = decoded(system, encoded.conditions, n_best)
        best = best_of(outputs)
        figures = pair_figures(
            corpus, split, best, (corpus.unit if target.pieces else target.unit) == "spaces"
        )
        figures["perplexity"] = perplexity(network, encoded)
        unknown = sum(ids.count(UNK) for ids in encoded.sentences)
        figures["unknown_percent"] = 100 * unknown / max(1, sum(map(len, encoded.sentences)))
        if corpus.dialogue:
            figures |= simulated_figures(simulate(system, corpus.splits[split]))
        if isinstance(network, Vhred):

            def divergence(batch: Batch) -> Losses:
                return Losses(network.inferred(network.with_noise(batch))[1])

            figures["kl"] = float(Sentences(network, *encoded).nll(divergence).mean())
        shown = samples(input=(turns[-1] for turns in inputs), output=best, reference=references)
        lines = [f" {TURN_END} ".join(turns) for turns in inputs]
        return Evaluation(lines, outputs, figures, seconds, shown)

    def report(self, title: str, figures: Mapping[str, Any], as_json: bool = False) -> None:
        print_pair_figures(title, figures, as_json)

    def references(self, corpus: Pairs, split: str) -> list[list[str]]:
        return [[text] for text in exchanges(corpus.splits[split])[1]]

    def pictures(self, bundle: PairBundle, run: Path, text: str | None) -> Pictures:
        from train.families.seq2seq.plots import pictures

        return pictures(bundle, run, text)


TASK = Seq2seqTask()
