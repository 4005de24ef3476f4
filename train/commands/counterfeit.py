"""`counterfeit`: pseudo data for a target domain."""

from train.console import notice
from train.corpora import counterfeit, load_corpus, save_corpus
from train.options import Counterfeit


def run(name: str, options: Counterfeit) -> None:
    source, target = (load_corpus(spec, options.seed) for spec in (options.source, options.target))
    made = counterfeit(source, target.share(options.share), options.seed)
    notice(*dict.fromkeys([*source.notices, *target.notices, *made.notices]))
    save_corpus(made, options.out)
    print(f"Saved {sum(map(len, made.splits.values())):,} examples in {options.out}")
