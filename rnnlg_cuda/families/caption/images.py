"""Opens a picture as a person sees it: upright, in colour, and on white where it is transparent."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rnnlg_cuda.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


BITS, PHOTOMETRIC, SAMPLE_FORMAT = 258, 262, 339  # TIFF's tags
USUAL_WHITES = (1, 255, 65535)


class Picture(NamedTuple):
    name: str
    content: Path | bytes  # bytes, for one from an archive

    def read(self) -> bytes:
        try:
            return self.content if isinstance(self.content, bytes) else self.content.read_bytes()
        except (OSError, ValueError) as error:
            raise InputError(f"{self.content!s}: {getattr(error, 'strerror', error)}") from None

    def pixels(self, size: int) -> np.ndarray:
        """(size,size,3) bytes."""
        return np.array(self.open().resize((size, size)))

    def open(self) -> "Image":
        from PIL import Image, ImageOps

        data = io.BytesIO(self.read())
        try:
            stored = Image.open(data)
            image = ImageOps.exif_transpose(stored)
            if image.mode[0] in "IF":  # a plain conversion would take its levels for bytes
                image = Image.fromarray(_grey_and_alpha(np.asarray(image), stored))
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "not a known kind of image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(f"{self.name}: cannot be read as a picture ({cause})") from None


def _grey_and_alpha(levels: np.ndarray, stored: "Image") -> np.ndarray:
    """(height,width,2) bytes, for a grey picture of over 8 bits. What is not a number is transparent."""
    tags = getattr(stored, "tag_v2", {})
    if levels.dtype == np.int32 and tags and tags.get(SAMPLE_FORMAT, (1,)) == (1,):
        levels = levels.view(np.uint32)  # which Pillow reads as signed
    opaque = np.isfinite(levels) & (levels != stored.info.get("transparency"))
    if levels.itemsize == 2 or (stored.format == "PPM" and stored.mode == "I"):
        black, white = 0.0, 2.0 ** tags.get(BITS, (16,))[0] - 1
    else:
        black, white = _range_of(levels[opaque])
    grey = (np.where(opaque, levels.astype(np.float64), black) - black) / (white - black)
    if tags.get(PHOTOMETRIC) == 0:
        grey = 1 - grey
    return np.dstack([np.minimum(grey * 256, 255), opaque * 255]).astype(np.uint8)


def _range_of(levels: np.ndarray) -> tuple[float, float]:
    """Floats and wide integers have no fixed white. It is a usual one if that fits, or else the brightest."""
    least, most = float(levels.min(initial=0)), float(levels.max(initial=0))
    fitting = [white for white in USUAL_WHITES if most <= white and (white == 1 or most > white / 16)]
    return (0, fitting[0]) if fitting and least == 0 else (least, most)
