"""`lm`: a neural language model, or the n-gram one, which is only counted."""

from dataclasses import asdict

from rnnlg_cuda import InputError
from rnnlg_cuda.run_format import write_config
from train import processes, runs
from train.commands import neural
from train.console import notice
from train.evaluation import close_run
from train.families import lm
from train.training_options import Lm

saved_defaults = neural.saved_defaults


def run(name: str, options: Lm) -> None:
    if options.architecture.kind != "ngram":
        neural.run(name, options)
    elif processes.is_leader():
        _count(name, options)


def _count(name: str, options: Lm) -> None:
    from train.baselines.language import NgramLm

    recipe = options.recipe
    if options.resume or recipe.init or recipe.word_vectors or recipe.ensemble > 1:
        raise InputError("--kind ngram takes none of --resume, --init, --word-vectors and --ensemble")
    source = runs.data_source(recipe.data, recipe.seed)
    corpus = lm.load(source, name)
    notice(*corpus.notices)
    learnt = corpus.share(recipe.share)
    codec = lm.parts(name, learnt, options, None)[1]
    with runs.claimed(options.out, name, overwrite=options.overwrite) as folder:
        model = NgramLm(
            codec, options.architecture.order, list(map(codec.target.encode, learnt.train)), options.decoding
        )
        config = {"model": name, "source": source, "decoding": asdict(options.decoding)}
        write_config(folder, config | {"baseline": model.to_json()})
        close_run(folder, model, corpus, options.n_best, {"backend": "cpu", "epoch_seconds": []})
