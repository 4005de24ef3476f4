"""Sentences from dialogue acts."""

from collections.abc import Sequence

from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.candidates import best_sentences
from rnnlg_cuda.text import Act, Ids, parse_act


def read(bundle: Bundle, text: str) -> Act:
    act = parse_act(text)
    bundle.codec.meaning(act, strict=True)
    return act


def unknown(bundle: Bundle, act: Act) -> list[str]:
    return bundle.codec.unseen(act)


def write(
    bundle: Bundle, acts: Sequence[Act], n: int, cuda_graphs: bool = True, readable: bool = True
) -> list[list[str]]:
    """Acts that differ only in their values are decoded once, and parts that the model lacks are left out.

    `readable` text is capitalised and punctuated, where the benchmark's scorer wants neither.
    """
    codec = bundle.codec
    meanings = {act: codec.meaning(act, strict=False) for act in dict.fromkeys(acts)}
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
