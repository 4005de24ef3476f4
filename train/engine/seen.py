"""Checksums of the rows that a run has learnt from, so that a score on them is not taken for a test."""

import base64
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rnnlg_cuda.core.run_format import CONFIG, checking, read_config
from train.console import notice


def checksums(rows: Iterable[str]) -> list[int]:
    return [zlib.crc32(row.encode(errors="replace")) for row in rows]


def packed(sums: Iterable[int]) -> str:
    return base64.b64encode(np.array(sorted(set(sums)), "<u4").tobytes()).decode()


def learnt_by(run: Path | None) -> set[int]:
    if run is None:
        return set()
    config = read_config(run)
    with checking(run / CONFIG):
        return set(np.frombuffer(base64.b64decode(config["rows"]), "<u4").tolist())


def count_seen(rows: list[str], learnt: set[int], split: str, usual: float = 0.0) -> dict[str, int]:
    """The figure for a split, if its family tells rows apart. Above the `usual` share there is a notice."""
    if not (rows and learnt):
        return {}
    if (count := sum(one in learnt for one in checksums(rows))) > usual * len(rows):
        notice(
            f"the model was trained on {count:,} of the {split} split's {len(rows):,} rows, which flatters it"
        )
    return {"seen_rows": count}
