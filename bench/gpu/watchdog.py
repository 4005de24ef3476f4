"""What a child process uses to notice that it hangs, or that its card is beyond use."""

import faulthandler
import re
from collections.abc import Iterator
from contextlib import contextmanager

from bench.gpu.results import PLANTED

HUNG = re.compile(r"^Timeout \([\d:.]+\)!$", re.MULTILINE)  # how faulthandler heads its report
PLANTED_SECONDS = 2  # a rehearsal need not wait as long


@contextmanager
def watched(name: str, seconds: float) -> Iterator[None]:
    """Prints each thread's stack and ends the process if the block takes longer, even inside the driver."""
    faulthandler.dump_traceback_later(PLANTED_SECONDS if PLANTED in name else seconds, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def card_works() -> bool:
    """A kernel's crash fails every later call of its process. A broken capture may fail every random draw."""
    import torch

    try:
        if torch.cuda.is_initialized():
            torch.rand(1, device="cuda").item()
    except RuntimeError:
        return False
    return True
