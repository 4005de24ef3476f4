"""The two failures that the command line reports in one line, without a traceback."""


class InputError(ValueError):
    """A file, act or option that cannot be used. The message names the cause, and the file and row."""


class BackendError(RuntimeError):
    """Fused kernels were demanded and cannot run here. The message says why."""
