"""Compares a GPU kernel with its plain twin on a small case, the first time that it runs on a card.

The case has the real call's dtypes, widths and optional inputs, and so runs the same compiled code. The twin
runs on the CPU in float32, where no setting of the card can touch it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.kernels.gpu import records, trials
from rnnlg_cuda.ops.launchers import Launcher, Twin

# The axes whose size compiles nothing lead each input. N counts rows that may be very wide.
FREE_AXES = {"x": "TB", "acts": "TB", "query": "BT", "keys": "BS", "values": "BS"}
FREE_AXES |= dict.fromkeys(("d0", "h0", "c0", "mask", "act_bias", "context_bias"), "B")
FREE_AXES |= dict.fromkeys(("lengths", "source_lengths"), "B")
FREE_AXES |= dict.fromkeys(("hidden", "targets", "logits", "scores", "banned"), "N")
SMALL = {"T": 3, "B": 109, "S": 3, "N": 5}  # B fills all eight slots of each cluster but the last
LIMITS = {"float32": 2e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 6e-2}
FLOOR = 0.5  # added to a norm, since the few numbers of a tiny tensor may cancel

failed: dict[str, str] = {}  # errors that the next process may not meet, such as a missing compiler


def precision(dtype: torch.dtype) -> str:
    rounded = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if rounded else str(dtype).removeprefix("torch.")


def variant(inputs: Any, options: Any) -> str:
    """All of a call that can select compiled code, in words."""
    given = ((name, tensor) for name, tensor in inputs._asdict().items() if tensor is not None)
    widths = [name + str(list(t.shape[len(FREE_AXES.get(name, "")) :]) or "") for name, t in given]
    chosen = [f"{name}={value}" for name, value in options._asdict().items()]
    return " ".join([*chosen, precision(inputs[0].dtype), *widths]).replace(", ", "×")


def free_sizes(inputs: Any) -> dict[str, int]:
    given = ((FREE_AXES.get(name, ""), t) for name, t in inputs._asdict().items() if t is not None)
    return {axis: size for axes, tensor in given for axis, size in zip(axes, tensor.shape, strict=False)}


def verdict(name: str, kernel: Launcher, twin: Twin, inputs: Any, options: Any) -> str | None:
    """Why the kernel `name` must not be used for calls like this one, or None if it may."""
    device = inputs[0].device
    subject = f"{name} on {records.card_name(device)}"
    question = f"fault of {subject} with {variant(inputs, options)}"
    if question in failed:
        return failed[question]
    record = records.read(question)
    if record is None:
        if trials.capturing(device):
            raise Unchecked(f"{subject} is not yet checked; make the call once before capturing it")
        trials.wait(device)  # raises for an earlier kernel's fault, which must not be laid at this one
        try:
            fault = trials.in_new_thread(lambda: _fault(kernel, twin, inputs, options), device)
        except (torch.OutOfMemoryError, MemoryError, OSError):  # these say nothing about the kernel
            raise
        except Exception as error:  # CuPy and Triton have many kinds, with no common base
            first_line = str(error).strip().partition("\n")[0]
            fault = f"fails to compile or launch ({type(error).__name__}: {first_line})"
            if _still_works(device):
                return failed.setdefault(question, f"{subject} {fault}")
        record = records.write(question, {"fault": fault})
    if record["fault"] is None:
        return None
    return f"{subject} {record['fault']}; delete {records.path(question)} to check it again"


def _still_works(device: torch.device) -> bool:
    """After a kernel has crashed, every call in the process fails."""
    try:
        trials.wait(device)
    except RuntimeError:
        return False
    return True


class Unchecked(BackendError):
    """A kernel's first use came inside a graph capture, where nothing can be read back."""


def _small_case(inputs: Any, options: Any, random: torch.Generator) -> Iterator[Tensor | None]:
    for name, like in inputs._asdict().items():
        if like is None:
            yield None
            continue
        axes = FREE_AXES.get(name, "")
        shape = (*(SMALL[axis] for axis in axes), *like.shape[len(axes) :])
        drawn = torch.randn(shape, generator=random, dtype=torch.float32, device="cpu")
        if name.endswith("lengths"):
            drawn = (3 + torch.arange(shape[0], device="cpu")) % 4
        elif name == "targets":
            drawn = torch.linspace(-1, len(inputs.weight) - 1, shape[0], device="cpu")
        elif name == "banned":
            drawn = drawn > 1
        elif name == "mask":
            drawn = 2.0 * (drawn > 0)
        elif name in ("acts", "d0") and hasattr(inputs, "acts"):
            drawn *= shape[-1] ** -0.5  # or every step would be past the knee of the gate cost
        elif name == "d0":  # one dense row, and the others with about four features
            drawn[1:] *= torch.rand(drawn[1:].shape, generator=random, device="cpu") < 4 / shape[1]
        elif name.startswith("weight") or name == "v":
            drawn *= shape[-1] ** -0.5
        if getattr(options, "cell", "") == "rnn_relu":
            drawn = _off_the_kink(name, drawn)
        yield drawn.to(like.dtype)


def _off_the_kink(name: str, drawn: Tensor) -> Tensor:
    """Gives all of a ReLU unit's terms one sign. Near zero, rounding would switch its gradient on or off."""
    if not name.startswith(("weight", "bias")):
        return drawn.abs()
    drawn = drawn.abs() * (drawn.shape[1] ** -0.5 if drawn.dim() == 2 else 1)
    drawn[1::2] *= -1
    return drawn


def _fault(kernel: Launcher, twin: Twin, real: Any, options: Any) -> str | None:
    device, random = real[0].device, torch.Generator().manual_seed(0)
    limit = LIMITS[precision(real[0].dtype)]

    def on_card(tensors: Any) -> Any:
        return tensors._make(t if t is None else t.to(device) for t in tensors)

    def compare(kind: str, found: Any, expected: Any) -> Iterator[str]:
        for name, ours, theirs in zip(expected._fields, found, expected, strict=True):
            if theirs is not None and not (error := _error(ours.cpu(), theirs)) <= limit:
                yield f"disagrees with plain PyTorch on {kind}{name} (relative error {error:.1e})"

    inputs = real._make(_small_case(real, options, random))
    given, expected = on_card(inputs), twin.forward(inputs, options, None)
    faults = list(compare("", kernel.forward(given, options, None), expected))
    if twin.differentiable:
        size = kernel.workspace_size(given, options)
        workspace = given[0].new_full((size,), torch.nan, dtype=torch.float32)
        faults += compare("", kernel.forward(given, options, workspace), expected)
        grads = expected._make(
            t if t is None else torch.empty_like(t).normal_(generator=random) for t in expected
        )
        frozen = ("mask",) if getattr(options, "dense", True) else ("mask", "d0")
        needs = inputs._make(
            t is not None and t.is_floating_point() and name not in frozen
            for name, t in inputs._asdict().items()
        )
        found = kernel.backward(given, options, workspace, on_card(grads), needs)
        faults += compare("the gradient of ", found, twin.backward(inputs, options, workspace, grads, needs))
    return faults[0] if faults else None


def _error(found: Tensor, expected: Tensor) -> float:
    if not expected.is_floating_point():  # two candidates that all but tie may change places
        return 0.0 if (found != expected).sum() <= 2 else 1.0
    difference = torch.where(found == expected, 0, found.float() - expected.float())
    return float(difference.norm() / (expected.float().nan_to_num(neginf=0).norm() + FLOOR))
