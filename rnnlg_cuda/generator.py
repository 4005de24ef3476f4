"""Sentences from dialogue acts, with a trained run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.candidates import Ids, best_sentences
from rnnlg_cuda.text import Act, parse_act


class Generator:
    """
    Example:
        >>> generator = Generator.load("runs/sclstm-1")
        >>> generator.generate(["inform(name='Seven Days';food=Chinese)"])
        ['Seven Days serves Chinese food.']
    """

    def __init__(self, bundle: Bundle, cuda_graphs: bool = True) -> None:
        self._bundle, self._cuda_graphs = bundle, cuda_graphs

    @classmethod
    def load(
        cls,
        run: str | Path,
        *others: str | Path,
        device: torch.device | str = "cpu",
        cuda_graphs: bool = True,
    ) -> "Generator":
        """Opens a run folder. Further runs, trained on the same data, join it as an ensemble."""
        return cls(load_ensemble([run, *others]).to(device), cuda_graphs)

    def generate(self, acts: Iterable[str], **decoding: Any) -> list[str]:
        """The best sentence for each act.

        Keywords replace the run's decoding options, such as `decode="sample"` or `beam=5`. A malformed
        act, or one with a type, slot or value that the model does not know, raises `InputError`.
        """
        return [best for best, *_ in self.generate_n_best(acts, 1, **decoding)]

    def generate_n_best(self, acts: Iterable[str], n: int, **decoding: Any) -> list[list[str]]:
        """Up to n distinct sentences for each act, best first."""
        if isinstance(acts, str):
            raise TypeError("acts must be a list of strings; put a single act in a list")
        bundle = (
            replace(self._bundle, decoding=replace(self._bundle.decoding, **decoding))
            if decoding
            else self._bundle
        )
        return write(
            bundle,
            [parse_act(act) for act in acts],
            n,
            readable=True,
            strict=True,
            cuda_graphs=self._cuda_graphs,
        )


def load_ensemble(runs: Sequence[str | Path]) -> Bundle:
    first, *others = (Bundle.load(Path(run)) for run in runs)
    for run, other in zip(runs[1:], others, strict=True):
        if other.codec != first.codec:
            raise InputError(
                f"{runs[0]} and {run} cannot be an ensemble: their vocabularies or ontologies differ"
            )
        first.names, first.networks = first.names + other.names, first.networks + other.networks
    return first


def write(
    bundle: Bundle, acts: Sequence[Act], n: int, readable: bool, strict: bool, cuda_graphs: bool = True
) -> list[list[str]]:
    """Up to n distinct sentences for each act. Acts that differ only in their values are decoded once.

    `readable` text is capitalised and punctuated, where the benchmark's scorer wants neither. `strict`
    refuses an act that the model does not wholly know; otherwise the unknown parts are left out.
    """
    if n < 1:
        raise InputError(f"the number of outputs must be at least 1, not {n}")
    codec = bundle.codec
    meanings = {act: codec.meaning(act, strict) for act in dict.fromkeys(acts)}
    distinct = list(dict.fromkeys(meanings.values()))
    if not distinct:
        return []
    best = best_sentences(bundle.networks, codec, distinct, bundle.decoding, cuda_graphs)
    ranked = dict(zip(distinct, best, strict=True))
    realise = codec.readable if readable else codec.realise

    def first_distinct(act: Act, candidates: list[Ids]) -> list[str]:
        texts: dict[str, None] = {}
        for ids in candidates:
            texts[realise(act, ids)] = None
            if len(texts) == n:
                break
        return list(texts) or [""]

    written = {act: first_distinct(act, ranked[meaning]) for act, meaning in meanings.items()}
    return [list(written[act]) for act in acts]
