"""An input is a JSON array of records, and an output a text about some of them."""

from collections.abc import Sequence
from typing import Any, ClassVar

from rnnlg_cuda.core.family import Family, marked
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.selective.codec import RecordCodec
from rnnlg_cuda.families.selective.generation import RecordBundle, best_ids
from rnnlg_cuda.families.selective.network import Selective
from rnnlg_cuda.families.selective.records import Records, records_of
from rnnlg_cuda.options import Decoding


class SelectiveFamily(Family[RecordCodec, Decoding]):
    networks: ClassVar = {"selective": Selective}
    codec, decoding = RecordCodec, Decoding

    def read(self, codec: RecordCodec, text: Any) -> Records:
        records = records_of(text)
        if not any(record.type in codec.names for record in records):
            raise InputError(f"the model knows none of these records' types, such as {records[0].type!r}")
        return records

    def unknown(self, codec: RecordCodec, read: Records) -> list[str]:
        return codec.unknown(read)

    def generate(
        self, bundle: RecordBundle, inputs: Sequence[Records], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        found = zip(inputs, best_ids(bundle, inputs, n, cuda_graphs), strict=True)
        decode, most = bundle.codec.decode, bundle.decoding.max_length
        return [
            list(dict.fromkeys(marked(decode(one, ids), ids, most) for ids in best)) for one, best in found
        ]


FAMILY = SelectiveFamily()
