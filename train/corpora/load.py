"""Turns the value of `--data` into a corpus."""

from pathlib import Path

from rnnlg_cuda.errors import InputError
from train.corpora.corpus import Corpus, split_examples
from train.corpora.demos.acts import demo_corpus
from train.corpora.download import fetch
from train.corpora.folders import read_folder
from train.corpora.records import read_examples

DOMAINS = ("restaurant", "hotel", "laptop", "tv")
NAMES = ("demo", *DOMAINS, "e2e")


def load_corpus(spec: str | None, seed: int) -> Corpus:
    """A corpus by name, a folder, one file to be split with `seed`, or several of these joined by commas."""
    if spec is None or spec == "demo":
        return demo_corpus()
    notices: list[str] = []
    if spec in NAMES and Path(spec).exists():
        notices.append(f"{spec} names the public corpus; write ./{spec} for the one in this folder")
    if spec in DOMAINS:
        paths = [fetch(f"rnnlg/data/original/{spec}/{s}.json", notices) for s in ("train", "valid", "test")]
        train, valid, test = (read_examples(path, notices, spec) for path in paths)
        return Corpus(spec, "benchmark", train, valid, test, notices)
    if spec == "e2e":
        paths = [fetch(f"e2e/{name}.csv", notices) for name in ("trainset", "devset", "testset_w_refs")]
        train, valid, test = (read_examples(path, notices) for path in paths)
        return Corpus(spec, "plain", train, valid, test, notices)
    path = Path(spec).expanduser()
    if spec and path.is_dir():
        return read_folder(path)
    if path.is_file():
        return split_examples(spec, read_examples(path, notices), seed, notices)
    if "," in spec:
        return _joined([load_corpus(part, seed) for part in dict.fromkeys(map(str.strip, spec.split(",")))])
    raise InputError(f"{spec!r} is neither a file, a folder nor one of {', '.join(NAMES)}")


def read_benchmark(train: Path, valid: Path, test: Path, domain: str) -> Corpus:
    """Three files in the benchmark's style, as a configuration file of the original toolkit names them."""
    notices: list[str] = []
    splits = [read_examples(Path(path), notices, domain) for path in (train, valid, test)]
    return Corpus(domain, "benchmark", splits[0], splits[1], splits[2], notices)


def _joined(parts: list[Corpus]) -> Corpus:
    for part in parts:
        if part.style != parts[0].style:
            raise InputError(
                f"{parts[0].name} and {part.name} cannot be joined: only one has the RNNLG benchmark's style"
            )
    return Corpus(
        ",".join(part.name for part in parts),
        parts[0].style,
        [example for part in parts for example in part.train],
        [example for part in parts for example in part.valid],
        [example for part in parts for example in part.test],
        [notice for part in parts for notice in part.notices],
    )
