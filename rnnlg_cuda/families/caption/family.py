"""An input is the path of a picture, and an output its caption."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from rnnlg_cuda.core.family import Family, marked
from rnnlg_cuda.families.caption.codec import CaptionCodec
from rnnlg_cuda.families.caption.encoders import Grid, grid_of
from rnnlg_cuda.families.caption.generation import CaptionBundle, best_ids
from rnnlg_cuda.families.caption.images import Picture
from rnnlg_cuda.families.caption.network import Captioner
from rnnlg_cuda.options import Decoding


class CaptionFamily(Family[CaptionCodec, Decoding]):
    networks: ClassVar = {"caption": Captioner}
    codec, decoding = CaptionCodec, Decoding

    def read(self, codec: CaptionCodec, text: Any) -> Grid:
        return grid_of(codec.encoder, Picture(str(text), Path(text)))

    def generate(
        self, bundle: CaptionBundle, inputs: Sequence[Grid], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        found = best_ids(bundle, inputs, n, cuda_graphs)
        decode, most = bundle.codec.lexicon.decode, bundle.decoding.max_length
        return [list(dict.fromkeys(marked(decode(ids).strip(), ids, most) for ids in one)) for one in found]


FAMILY = CaptionFamily()
