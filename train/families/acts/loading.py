"""Turns the value of `--data` into a corpus of acts, and saves one as a folder."""

import json
import shutil
import tempfile
from pathlib import Path

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.text.codec import Style
from train.families.acts import aligned
from train.families.acts.corpus import Corpus, completed, split_examples
from train.families.acts.demo import demo_corpus
from train.families.acts.records import read_examples, read_together
from train.readers.download import fetch
from train.readers.files import read_text, reading
from train.readers.folders import files_by_split

DESCRIPTION = "corpus.json"
DOMAINS = ("restaurant", "hotel", "laptop", "tv")
NAMES = ("demo", *DOMAINS, "e2e", "bagel")


def load_corpus(spec: str | None, seed: int, skip_bad_rows: bool = False) -> Corpus:
    """A corpus by name, a folder, one file to be split with `seed`, or several of these joined by commas."""
    if spec is None or spec == "demo":
        return demo_corpus()
    notices: list[str] = []
    if spec in NAMES and Path(spec).exists():
        notices.append(f"{spec} names the public corpus; write ./{spec} for the one in this folder")
    if spec in DOMAINS:
        paths = [fetch(f"rnnlg/data/original/{spec}/{s}.json", notices) for s in ("train", "valid", "test")]
        train, valid, test = read_together(paths, notices, spec)
        return Corpus(spec, "benchmark", train, valid, test, notices)
    if spec == "e2e":
        paths = [fetch(f"e2e/{name}.csv", notices) for name in ("trainset", "devset", "testset_w_refs")]
        train, valid, test = read_together(paths, notices)
        return Corpus(spec, "plain", train, valid, test, notices)
    path = fetch(aligned.FILE, notices) if spec == "bagel" else Path(spec).expanduser()
    if path.is_file() and aligned.is_aligned(path):
        return aligned.fold(spec, aligned.read_aligned(path), seed, notices)
    if spec and path.is_dir():
        return read_folder(path, seed, skip_bad_rows)
    if path.is_file():
        return split_examples(spec, read_examples(path, notices, skip=skip_bad_rows), seed, notices)
    if "," in spec:
        return _joined(
            [
                load_corpus(part, seed, skip_bad_rows)
                for part in dict.fromkeys(map(str.strip, spec.split(",")))
            ]
        )
    raise InputError(f"{spec!r} is neither a file, a folder nor one of {', '.join(NAMES)}")


def read_benchmark(train: Path, valid: Path, test: Path, domain: str) -> Corpus:
    """Three files in the benchmark's style, as a configuration file of the original toolkit names them."""
    notices: list[str] = []
    splits = read_together([Path(path) for path in (train, valid, test)], notices, domain)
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
        [example for part in parts for example in part.spare],
    )


def read_folder(folder: Path, seed: int = 1, skip_bad_rows: bool = False) -> Corpus:
    """Read a folder. Its style is plain, unless `save_corpus` recorded another."""
    style = _saved_style(folder / DESCRIPTION)
    notices: list[str] = []
    files = files_by_split(folder, optional=["valid", "test"])
    read = read_together(
        list(files.values()), notices, domain_column=style == "benchmark", skip=skip_bad_rows
    )
    return completed(str(folder), style, dict(zip(files, read, strict=True)), seed, notices)


def save_corpus(corpus: Corpus, folder: Path) -> None:
    """Write a new folder, whole or not at all, that `load_corpus` reads back in the same style."""
    with reading(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists; choose a new or empty folder")
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".corpus-"))
        try:
            draft = staging / "corpus"
            draft.mkdir()
            (draft / DESCRIPTION).write_text(json.dumps({"name": corpus.name, "style": corpus.style}) + "\n")
            for split, examples in corpus.splits.items():
                with (draft / f"{split}.jsonl").open("w", encoding="utf-8") as file:
                    for example in examples:
                        row = {"act": example.act.source, "text": example.text}
                        extras = {"handcrafted": example.handcrafted, "domain": example.act.domain}
                        row.update({key: value for key, value in extras.items() if value})
                        print(json.dumps(row, ensure_ascii=False), file=file)
            draft.rename(folder)
        finally:
            shutil.rmtree(staging)


def _saved_style(path: Path) -> Style:
    if not path.is_file():
        return "plain"
    try:
        description = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: truncated or invalid JSON") from None
    return (
        "benchmark" if isinstance(description, dict) and description.get("style") == "benchmark" else "plain"
    )
