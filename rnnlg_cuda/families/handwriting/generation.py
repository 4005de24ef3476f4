"""Samples the pen's points until the window has passed the text."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.search import seed_of
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.handwriting.codec import Alphabet
from rnnlg_cuda.families.handwriting.ink import Line, line_of
from rnnlg_cuda.families.handwriting.options import PenDecoding
from rnnlg_cuda.families.handwriting.pen import write

PenBundle = Bundle[Alphabet, PenDecoding]

ROWS = 128
MOST_POINTS = 25  # for each character; real lines have about a third of this


class Sample(NamedTuple):
    text: str
    points: np.ndarray
    reached: bool  # whether the window passed the middle of the last character
    stopped: bool  # whether the pen was then lifted, before the limit on points


@torch.no_grad()
def samples_of(bundle: PenBundle, texts: Sequence[str], n: int) -> list[list[Sample]]:
    path = bundle.decoding.prime
    prime = _read_prime(Path(path), bundle.codec) if path else None
    wanted = sorted({(text, k) for text in texts for k in range(n)}, key=lambda one: (len(one[0]), one))
    found: dict[tuple[str, int], Sample] = {}
    for first in range(0, len(wanted), ROWS):
        rows = wanted[first : first + ROWS]
        found.update(zip(rows, _sample(bundle, rows, prime), strict=True))
    return [[found[text, k] for k in range(n)] for text in texts]


def _read_prime(path: Path, codec: Alphabet) -> Line:
    try:
        with path.open(encoding="utf-8-sig") as file:
            given = json.loads(file.readline())
        line = line_of(given["text"], given["strokes"])
        codec.checked(line.text + " ")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f'{path}: its first line is not JSON with "text" and "strokes"') from None
    return line


def _noise(seed: int, T: int) -> np.ndarray:
    uniform, normal = np.random.default_rng(seed).spawn(2)
    return np.hstack([uniform.random((T, 2)), normal.normal(size=(T, 2))])


def _sample(bundle: PenBundle, rows: Sequence[tuple[str, int]], prime: Line | None) -> list[Sample]:
    """A primed network is first led through the writer's points, with both texts under its window."""
    networks, options, like = bundle.generators, bundle.decoding, bundle.networks[0].characters
    texts = [bundle.codec.encode(f"{prime.text} {text}" if prime else text) for text, _ in rows]
    limits = [MOST_POINTS * (len(text) + 1) for text, _ in rows]
    noise = np.stack([_noise(seed_of(row, options), max(limits)) for row in rows], axis=1)
    led = np.vstack([np.zeros((1, 3)), *([prime.points] if prime else [])])
    points, lengths, reached, stopped = write(
        networks,
        texts,
        torch.from_numpy(led).to(like)[:, None].repeat(1, len(rows), 1),
        torch.from_numpy(noise).to(like),
        limits,
        options.bias,
    )
    lines = points.transpose(0, 1).cpu().numpy()
    found = zip(rows, lines, lengths.tolist(), reached.tolist(), stopped.tolist(), strict=True)
    return [Sample(text, line[:length], *flags) for (text, _), line, length, *flags in found]
