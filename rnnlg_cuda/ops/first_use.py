"""The check of a GPU kernel, hand-written or generated, against plain PyTorch the first time that it runs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu import records, trials

FLOOR = 0.5  # added to a norm, since the few numbers of a tiny tensor may cancel
UNCHECKED = "is not yet checked; make the call once before capturing it"

verdicts: dict[tuple[str, str, torch.device], str | None] = {}  # this process's passes and passing errors


class Comparison(NamedTuple):
    name: str
    found: Tensor
    expected: Tensor  # by the twin, on the CPU, where no setting of the card can touch it

    def error(self) -> float:
        found, expected = self.found.detach().cpu(), self.expected.detach().cpu()
        if not expected.is_floating_point():  # two candidates that all but tie may change places
            return 0.0 if (found != expected).sum() <= 2 else 1.0
        difference = torch.where(found == expected, 0, found.double() - expected.double())
        return float(difference.norm() / (expected.double().nan_to_num(neginf=0).norm() + FLOOR))


def disagreement(comparisons: Iterable[Comparison], limit: float) -> str | None:
    for comparison in comparisons:
        if not (error := comparison.error()) <= limit:
            return f"disagrees with plain PyTorch on {comparison.name} (relative error {error:.1e})"
    return None


def fault(
    kernel: str,
    variant: str,
    device: torch.device,
    compare: Callable[[], Iterable[Comparison]],
    limit: float,
    on_real_data: bool = False,
) -> str | None:
    """Why the kernel must not be used, or None if it may.

    Args:
        kernel, variant: its name, and all of a call that selects its compiled code.
        compare: runs it and its twin on a small case. A case that gives no comparison settles nothing.
        on_real_data: a disagreement may then lie with the data, so the next process checks again.
    """
    key = kernel, variant, device
    if key in verdicts:
        return verdicts[key]
    subject = f"{kernel} on {records.card_name(device)}"
    question = f"fault of {subject} with {variant}"
    record = records.read(question)
    if record is None:
        if trials.capturing(device):
            return f"{subject} {UNCHECKED}"
        trials.wait(device)  # raises for an earlier kernel's fault, which must not be laid at this one
        try:
            comparisons = trials.in_new_thread(lambda: list(compare()), device)
            if not comparisons:
                return None
            found = disagreement(comparisons, limit)
            is_lasting = found is None or not on_real_data
        except (torch.OutOfMemoryError, MemoryError, OSError):  # these say nothing about the kernel
            raise
        except Exception as error:  # CuPy and Triton have many kinds, with no common base
            first_line = str(error).strip().partition("\n")[0]
            found = f"fails to compile or launch ({type(error).__name__}: {first_line})"
            is_lasting = _has_crashed(device)  # the next process may have the compiler that this one lacks
        if not is_lasting:
            return verdicts.setdefault(key, f"{subject} {found}")
        record = records.write(question, {"fault": found})
    if record["fault"] is None:
        return verdicts.setdefault(key, None)
    return f"{subject} {record['fault']}; delete {records.path(question)} to check it again"


def _has_crashed(device: torch.device) -> bool:
    """After a kernel has crashed, every call in the process fails."""
    try:
        trials.wait(device)
    except RuntimeError:
        return True
    return False
