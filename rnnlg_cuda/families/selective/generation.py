"""The search for a text, over the words and the pointers to each input's own values."""

from collections.abc import Sequence
from functools import partial

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.search import in_batches, search_for, seed_of
from rnnlg_cuda.decoding.constraints import BANNED, SlotComplete
from rnnlg_cuda.families.selective.codec import RecordCodec
from rnnlg_cuda.families.selective.records import Records
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import EOS, UNK, Ids

RecordBundle = Bundle[RecordCodec, Decoding]


def best_ids(bundle: RecordBundle, inputs: Sequence[Records], n: int, cuda_graphs: bool) -> list[list[Ids]]:
    return in_batches(
        partial(_search, bundle, n, cuda_graphs), inputs, len, bundle.networks[0], bundle.decoding, n
    )


def _search(bundle: RecordBundle, n: int, cuda_graphs: bool, inputs: list[Records]) -> list[list[Ids]]:
    codec, options, V = bundle.codec, bundle.decoding, len(bundle.codec.vocabulary)
    tables = list(map(codec.table, inputs))
    model = Ensemble(bundle.generators, tables)
    allowed = SlotComplete([{}] * len(inputs), [UNK], V + model.context[-1].shape[1:3].numel(), EOS)
    for row, records in zip(allowed.table, inputs, strict=True):
        row[V + len(codec.sayable(records)) :] = BANNED
    found = search_for(n, model, options, allowed, [seed_of(table, options) for table in tables], cuda_graphs)
    return [[hypothesis.tokens for hypothesis in hypotheses[:n]] for hypotheses in found]
