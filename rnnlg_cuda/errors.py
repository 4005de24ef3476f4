"""The failures that the command line reports in one line, without a traceback."""

from typing import Any


class InputError(ValueError):
    """A file, act or option that cannot be used. The message names the cause, and the file and row."""


class BatchError(InputError):
    """Some inputs got no output. `failures` has the cause for each, by its index. `outputs` has what the call
    would have returned, with None in their places."""

    def __init__(self, outputs: list[Any], failures: dict[int, str]) -> None:
        super().__init__(outputs, failures)
        self.outputs, self.failures = outputs, failures

    def __str__(self) -> str:
        (first, cause), *others = self.failures.items()
        if len(self.outputs) == 1:
            return cause
        indices = ", ".join(str(index) for index, _ in others[:10]) + ", ..." * (len(others) > 10)
        return f"inputs[{first}]: {cause}" + (f" (also failed: {indices})" if others else "")


class ExportError(InputError):
    """A cell cannot be written as C. The message says why, with the cell's own line if there is one."""


class BackendError(RuntimeError):
    """Fused kernels were demanded and cannot run here. The message says why."""
