"""`knn`, `ngram`, `template` and `hdc`: fit, then score the test split."""

from typing import Any

from rnnlg_cuda.run_format import write_config
from train import runs
from train.baselines import baseline_class
from train.console import notice
from train.evaluation import close_run
from train.families import acts
from train.options import Fit
from train.systems import ActBaseline


def run(name: str, options: Fit, source: dict[str, Any] | None = None) -> None:
    source = source or runs.data_source(options.data, options.seed)
    corpus = acts.load(source)
    notice(*corpus.notices)
    baseline = baseline_class(name).fit(corpus.share(options.share), options.baseline, options.seed)
    with runs.claimed(options.out, name, overwrite=options.overwrite) as folder:
        write_config(folder, {"model": name, "source": source, "baseline": baseline.to_json()})
        close_run(
            folder, ActBaseline(baseline), corpus, options.n_best, {"backend": "cpu", "epoch_seconds": []}
        )
