"""`score`: score a file of outputs."""

from importlib import import_module
from itertools import chain

from train.cli.options import Score
from train.cli.registry import own_part
from train.families import interfaces
from train.scoring.overlap import check_available


def run(name: str, options: Score) -> None:
    check_available(options.metrics)
    scorers = {
        family: (own.scorer, own_part(options.family, own.flags.get(name)))
        for family, own in interfaces().items()
        if own.scorer
    }
    recognised = (
        family for family, (scorer, flags) in scorers.items() if scorer.recognises(options.data, flags)
    )
    scorer, flags = scorers[options.task or next(chain(recognised, scorers))]
    import_module(scorer.module).score_file(
        options.outputs, options.data, options.split, options.seed, flags, options.json, options.metrics
    )
