"""A new machine with an emulated card, on which kernels are checked and timed as on a real one."""

import os
from contextlib import ExitStack, contextmanager
from unittest import mock

from rnnlg_cuda.kernels.gpu import choices, records, trials
from rnnlg_cuda.kernels.triton.scan import Generated
from rnnlg_cuda.ops import backends as modes
from rnnlg_cuda.ops import first_use, plans
from tests.support import backends, emulation

REAL_CHECK, KEPT_PLANS = first_use.fault, plans.MOST_PLANS_A_KEY


def forget():
    """As if a new process had started. The cache folder stays."""
    plans.forget()
    choices.made.clear()
    first_use.verdicts.clear()
    modes.warn_once.cache_clear()


@contextmanager
def new_card(folder, setting="fixed", triton=False, **emulation_options):
    """Without `triton`, a compiled cell has only its CUDA schedules."""
    with ExitStack() as stack:
        stack.enter_context(backends.gpu_back_end_on_cpu())
        stack.enter_context(emulation.emulating(**emulation_options))
        stack.enter_context(mock.patch.object(first_use, "fault", REAL_CHECK))
        stack.enter_context(mock.patch.object(plans, "MOST_PLANS_A_KEY", KEPT_PLANS))
        stack.enter_context(mock.patch.object(records, "folder", lambda: folder))
        stack.enter_context(mock.patch.dict(os.environ, {choices.SWITCH: setting}))
        if not triton:
            stack.enter_context(mock.patch.object(Generated, "rank", lambda *_: None))
        forget()
        yield


def capturing():
    return mock.patch.object(trials, "capturing", lambda device: True)
