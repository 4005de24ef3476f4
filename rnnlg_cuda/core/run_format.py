"""The files of a run folder that hold a model: `config.json` and `model.safetensors`.

Writes are atomic, and loading executes nothing. `docs/runs.md` describes the format.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnlg_cuda.core.migrations import FORMAT_VERSION, migrate
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.options import Precision, checked_precision

CONFIG, WEIGHTS = "config.json", "model.safetensors"
PARTIAL = ".partial"  # the ending of a file that is still being written


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=1, ensure_ascii=False, default=str) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: truncated or damaged ({error})") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}: damaged (it does not hold an object)")
    return value


def write_config(run: Path, config: dict[str, Any]) -> None:
    write_json(run / CONFIG, {"format_version": FORMAT_VERSION, "precision": "float32", "rows": ""} | config)


def read_precision(run: Path) -> Precision:
    config = read_config(run)
    with checking(run / CONFIG):
        return checked_precision(config["precision"])


def read_config(run: Path) -> dict[str, Any]:
    """In today's format, whichever the file has."""
    if not (run / CONFIG).is_file():
        raise InputError(f"{run} is not a run folder: it has no {CONFIG}")
    config = read_json(run / CONFIG)
    version = config.pop("format_version", None)
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"{run / CONFIG}: the format version is {version!r}, and this release reads 1 to {FORMAT_VERSION}"
        )
    if not isinstance(config.get("model"), str):
        raise InputError(f"{run / CONFIG}: damaged (it names no model)")
    with checking(run / CONFIG):
        migrate(config, version)
    return config


@contextmanager
def checking(path: Path) -> Iterator[None]:
    """Reports the block's failure to make sense of what this file held as damage to the file."""
    try:
        yield
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        cause = error if isinstance(error, InputError) else f"bad or missing {error}"
        raise InputError(f"{path}: damaged ({cause})") from None
