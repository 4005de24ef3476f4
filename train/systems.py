"""Neural runs and baselines behind one face, for generating and scoring."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from rnnlg_cuda import InputError
from rnnlg_cuda.generator import load_ensemble, write
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.run_format import CONFIG, read_config
from rnnlg_cuda.text import Act, Example
from train import baselines
from train.encoding import encode
from train.placement import placed
from train.recipe import Runtime


class System(Protocol):
    def generate(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]: ...

    def unseen(self, act: Act) -> list[str]: ...


@dataclass(frozen=True)
class Neural:
    bundle: Bundle
    graphs: bool

    def generate(
        self, acts: Sequence[Act], n: int, *, readable: bool = False, strict: bool = False
    ) -> list[list[str]]:
        return write(self.bundle, acts, n, readable, strict, self.graphs)

    def unseen(self, act: Act) -> list[str]:
        return self.bundle.codec.unseen(act)

    def perplexity(self, examples: Sequence[Example]) -> float:
        """Of the first generator, for each delexicalised token, the end of the sentence included."""
        network = self.bundle.networks[0]
        sentences = Sentences(network, *encode(self.bundle.codec, examples))
        return math.exp(min(700, np.sum(sentences.nll(network)) / sentences.host_lengths.sum()))


def saved_decoding(run: Path) -> Decoding:
    try:
        return Decoding(**read_config(run).get("decoding", {}))
    except TypeError as error:
        raise InputError(f"{run / CONFIG}: damaged ({error})") from None


@contextmanager
def opened(runs: Sequence[Path], decoding: Decoding, runtime: Runtime) -> Iterator[System]:
    config = read_config(runs[0])
    if config["model"] in baselines.OPTIONS and len(runs) == 1:
        if decoding != Decoding():
            raise InputError(f"the {config['model']} baseline takes no decoding options")
        yield baselines.baseline_class(config["model"]).from_json(config.get("baseline"))
        return
    bundle = load_ensemble(runs)
    bundle.decoding = decoding
    with placed(runtime) as placement:
        yield Neural(bundle.to(placement.device, placement.dtype), placement.graphs)
