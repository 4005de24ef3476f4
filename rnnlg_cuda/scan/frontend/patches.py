"""Methods of `Tensor` that someone has replaced. Dynamo takes every method for torch's own."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from torch import Tensor

from rnnlg_cuda.scan.frontend.causes import NOT_THEIRS
from rnnlg_cuda.scan.refusal import Refusal


def unchanged() -> Callable[[], bool]:
    """A guard that fails once a method is added, replaced or put back."""
    members = vars(Tensor)
    before = members.copy()
    return lambda: members == before


def _code(member: Any) -> CodeType | None:
    function = member.fget if isinstance(member, property) else getattr(member, "func", member)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


@contextmanager
def refused() -> Iterator[None]:
    """What such a method reads has no guards. So the step may run, in this thread, only if it calls none."""
    codes = {_code(member): name for name, member in vars(Tensor).items()}
    theirs = {
        code: name for code, name in codes.items() if code and not code.co_filename.startswith(NOT_THEIRS)
    }

    def look(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code in theirs:
            name = theirs[frame.f_code]
            raise Refusal(f"it calls Tensor.{name}, which has been patched", "call that function by itself")

    before = sys.getprofile()
    if theirs:
        sys.setprofile(look)
    try:
        yield
    finally:
        if theirs:
            sys.setprofile(before)
