"""Reads a text file of bounded size, plain, gzipped or xz."""

import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError

MAX_FILE_BYTES = 200_000_000
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open}


def plain_name(path: Path) -> str:
    """In lower case, and without `.gz` or `.xz`."""
    return path.name.lower().removesuffix(".gz").removesuffix(".xz")


def format_of(path: Path) -> str:
    return Path(plain_name(path)).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the ways in which reading can fail into one line that names the file."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        kind = "xz" if path.suffix.lower() == ".xz" else "gzip"
        raise InputError(f"{path}: truncated or damaged {kind} file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def read_bytes(path: Path) -> bytes:
    with reading(path):
        if path.stat().st_size <= MAX_FILE_BYTES:
            with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
            if len(data) <= MAX_FILE_BYTES:
                return data
    raise too_large(path)


def too_large(path: Path) -> InputError:
    return InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES / 1e6:g} MB")


def read_text(path: Path) -> str:
    """The file's text, with every line ending as a line feed.

    A lone carriage return is a space, as `wc -l` and `paste` have it, unless most lines end with one.
    """
    with reading(path):
        text = read_bytes(path).decode("utf-8-sig")
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text (it holds zero bytes); save it as UTF-8")
    text = re.sub(r"(?<!\r)\r+\n", "\n", text) if "\r" in text else text
    return text.replace("\r", "\n" if text.count("\r") > text.count("\n") else " ")


def read_lines(path: Path) -> list[str]:
    """Trimmed. No other character ends a line, such as a form feed, so aligned files stay aligned."""
    return [line.strip() for line in read_text(path).removesuffix("\n").split("\n")]
