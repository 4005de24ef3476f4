"""A corpus's feature grids, each computed once and kept in the cache under its picture's hash."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rnnlg_cuda.core.bundle import read_tensors, write_tensors
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.caption.codec import PIXELS, Encoder
from rnnlg_cuda.families.caption.encoders import Grid, grid_of, key_of
from rnnlg_cuda.families.caption.images import Picture
from rnnlg_cuda.kernels.cache import folder as cache_folder
from train.console import progress
from train.processes import is_leader

READING = 2  # raised whenever a file would give other pixels, so that no stale grid is used
REPORTED = 500  # pictures between two reports of progress


def grids_of(encoder: Encoder, pictures: Sequence[Picture]) -> list[Grid]:
    if encoder.name == PIXELS:
        return [grid_of(encoder, picture) for picture in pictures]
    folder = cache_folder() / "features" / f"{encoder.checksum}-{encoder.size}-{READING}"
    folder.mkdir(parents=True, exist_ok=True)
    grids, firsts = list[Grid](), range(0, len(pictures), REPORTED)
    with progress("features", len(firsts)) as advance:
        for first in firsts:
            grids += (_cached(encoder, picture, folder) for picture in pictures[first : first + REPORTED])
            advance(f"{len(grids):,} of {len(pictures):,} pictures")
    return grids


def _cached(encoder: Encoder, picture: Picture, folder: Path) -> Grid:
    if (path := folder / f"{(key := key_of(picture))}.safetensors").exists():
        with suppress(InputError):  # a damaged one is made again
            return Grid(key, read_tensors(path)[0]["features"].clone())  # a copy frees the file's mapping
    grid = grid_of(encoder, picture)
    if is_leader():
        write_tensors(path, {"features": grid.features})
    return grid
