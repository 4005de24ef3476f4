"""`export`: traces a cell, checks its C against it, and writes the two files."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from rnnlg_cuda.errors import BackendError, ExportError
from rnnlg_cuda.exporting import comparing, library, names
from rnnlg_cuda.exporting.example import Example, example_of
from rnnlg_cuda.exporting.header import MARK
from rnnlg_cuda.exporting.model import Model
from rnnlg_cuda.exporting.source import Sources, sources
from rnnlg_cuda.exporting.tracing import traced
from rnnlg_cuda.kernels.cpu import build
from rnnlg_cuda.scan import trees
from rnnlg_cuda.scan.frontend.step import HALVES
from rnnlg_cuda.scan.refusal import Refusal

TOLERANCE, NARROW_TOLERANCE = 1e-3, 0.05


class Exported(NamedTuple):
    source: Path
    header: Path
    difference: float | None  # from the cell in one step, relative to the result; None with no compiler


def export(
    cell: Callable[..., Any],
    example: Sequence[Any],
    path: str | os.PathLike[str],
    weights: Literal["float32", "int8"] = "float32",
) -> Exported:
    """Writes a cell and its weights as C, in `path`.c and `path`.h.

    Args:
        cell: as `nn.Scan` takes it, or a `Scan`, or torch's LSTM, GRU or RNN.
        example: `(x, state, *context)`, for one step of one row. The state is the first one, and the context
            has the greatest length.
        path: ends in the name that the C functions start with. Only an earlier export is overwritten.
        weights: "int8" stores each matrix in a quarter of the room.

    Raises:
        ExportError: with the cause, and the cell's line if there is one. No file has then changed.
    """
    if weights not in ("float32", "int8"):
        raise ExportError(f'weights must be "float32" or "int8", not {weights!r}')
    folder, name = os.path.split(path)  # unlike `Path`, it does not take "folder/" for a name
    names.check(name)
    source, header = (Path(folder, name + suffix).expanduser() for suffix in (".c", ".h"))
    for file in (source, header):
        _check_replaceable(file)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        given = example_of(cell, example)
        try:
            model = traced(given)
            made = sources(model, name, weights == "int8")
        except Refusal as refusal:
            title = getattr(cell, "__name__", type(cell).__name__)
            cause = str(refusal).replace("To fuse it", "To export it")
            if cause.startswith("it fails when traced"):
                cause = _own_error(given) or cause
            raise ExportError(f"{title} cannot be exported, because {cause}") from None
        difference = _compared(given, model, made, name, weights == "int8")
    if getattr(cell, "training", True) and any(draw.kind == "bernoulli" for draw in model.draws):
        warnings.warn(
            "the cell has dropout, which is exported too; to leave it out, call eval() first", stacklevel=2
        )
    _write({header: made.header, source: made.source})
    return Exported(source, header, difference)


def _own_error(example: Example) -> str | None:
    """The cell's own message, as for a wrong shape, is clearer than the tracer's."""
    arguments = example.x, example.state, example.context
    try:
        with torch.random.fork_rng(devices=[]):
            example.step(*trees.with_tensors(arguments, (t.clone() for t in trees.tensors_in(arguments))))
    except Exception as error:  # of any kind
        return f"it fails on its example, with {type(error).__name__}: {error}"
    return None


def _compared(example: Example, model: Model, made: Sources, name: str, int8: bool) -> float | None:
    if cause := build.missing_compiler():
        warnings.warn(f"{name}.c was not built and compared with the cell: {cause}", stacklevel=3)
        return None

    def difference(of: Sources) -> float:
        try:
            return comparing.difference(example, library.Stream(library.built(of, name), name, model, of))
        except BackendError as error:
            raise ExportError(f"{name}.c could not be built, so it was not written: {error}") from None

    halves = any(t.dtype in HALVES for t in trees.tensors_in((example.x, example.state)))
    found, tolerance = difference(made), NARROW_TOLERANCE if halves else TOLERANCE
    if found <= (NARROW_TOLERANCE if int8 else tolerance):
        return found
    if int8 and difference(sources(model, name, int8=False)) <= tolerance:
        change = f"a step's results by {found:.0%}" if found < 1 else "a step's results altogether"
        warnings.warn(f"rounding the weights to int8 changes {change}", stacklevel=3)
        return found
    raise ExportError(
        f"{name}.c differs from the cell by {found:.1e} of a step's results, so it was not written. Either "
        "the cell magnifies rounding errors on this example, or the exporter has a fault"
    )


def _check_replaceable(file: Path) -> None:
    if file.is_file():
        with file.open("rb") as old:
            if MARK.encode() in old.read(4096):
                return
    if file.exists():
        raise ExportError(f"{file} exists and is no earlier export; remove it, or choose another name")


def _write(texts: Mapping[Path, str]) -> None:
    """Both files or neither."""
    header, source = texts
    try:
        header.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=header.parent, prefix=".export-") as scratch:
            for file, text in texts.items():
                Path(scratch, file.name).write_bytes(text.encode("ascii"))
            earlier = Path(scratch, "earlier")
            if header.exists():
                earlier.write_bytes(header.read_bytes())
            Path(scratch, header.name).replace(header)
            try:
                Path(scratch, source.name).replace(source)
            except BaseException:
                earlier.replace(header) if earlier.exists() else header.unlink()
                raise
    except OSError as error:
        raise ExportError(f"cannot write to {header.parent} ({error.strerror})") from None
