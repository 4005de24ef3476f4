"""Turns generated Triton into functions."""

import hashlib
import linecache
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rnnlg_cuda.kernels.cache import folder


@cache
def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:20]


def written(source: str) -> Path:
    """Leaves the source for people to read."""
    path = folder() / f"cell-{digest(source)}.py"
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, "utf-8")
    return path


@cache
def functions(source: str) -> dict[str, Any]:
    """Triton asks `inspect` for a function's text. It gets this very text, whatever the file holds."""
    name = str(written(source))
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    names: dict[str, Any] = {"__name__": f"cell_{digest(source)}"}
    exec(compile(source, name, "exec"), names)
    return names


def launch(
    source: str, name: str, grid: tuple[int, ...], arguments: Sequence[Any], options: dict[str, Any]
) -> None:
    functions(source)[name][grid](*arguments, **options)
