"""A new machine with an emulated card, on which kernels are checked and timed as on a real one."""

import os
from contextlib import ExitStack, contextmanager
from unittest import mock

from rnnlg_cuda.kernels.gpu import choices, records, trials
from rnnlg_cuda.ops import backends as modes
from rnnlg_cuda.ops import first_use
from rnnlg_cuda.scan import first_use as first_scan
from tests.support import backends, emulation

REAL = first_use.verdict, choices.keep_for_shape, first_scan.fault


def forget():
    """As if a new process had started. The cache folder stays."""
    choices.by_shape.clear()
    choices.made.clear()
    first_use.failed.clear()
    modes.warn_once.cache_clear()


@contextmanager
def new_card(folder, setting="fixed", **emulation_options):
    with ExitStack() as stack:
        stack.enter_context(backends.gpu_back_end_on_cpu())
        stack.enter_context(emulation.emulating(**emulation_options))
        stack.enter_context(mock.patch.object(first_use, "verdict", REAL[0]))
        stack.enter_context(mock.patch.object(choices, "keep_for_shape", REAL[1]))
        stack.enter_context(mock.patch.object(first_scan, "fault", REAL[2]))
        stack.enter_context(mock.patch.object(records, "folder", lambda: folder))
        stack.enter_context(mock.patch.dict(os.environ, {choices.SWITCH: setting}))
        forget()
        yield


def capturing():
    return mock.patch.object(trials, "capturing", lambda device: True)
