"""`import`: convert a model saved by the original toolkit into a run."""

from pathlib import Path

from rnnlg_cuda.run_format import write_config
from train import runs
from train.corpora.load import DOMAINS
from train.options import Import
from train.toolkit.conversion import convert


def save(options: Import, overwrite: bool = False) -> Path:
    bundle, domain = convert(options.model_file, options.vocab, options.features)
    source = {"source": runs.data_source(domain, seed=1)} if domain in DOMAINS else {}
    with runs.claimed(options.out, "imported", overwrite=overwrite) as folder:
        write_config(folder, source | bundle.config())
        bundle.save_weights(folder)
    return folder


def run(name: str, options: Import) -> None:
    print(f"Saved in {save(options)}")
