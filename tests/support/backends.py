"""The back ends that the `backend` fixture walks through.

"emulated" and "interpreted" are the GPU back end on CPU tensors. The first runs the CUDA kernels on the host,
and skips a test that reaches a Triton kernel. The second has Triton's interpreter take everything that Triton
has a kernel for, and exists only in the process that tests/kernels/triton/test_interpreter.py starts.
"""

import inspect
import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

from bench.measure import threads
from rnnlg_cuda.kernels import gpu
from rnnlg_cuda.kernels.gpu import choices, records, scan
from rnnlg_cuda.kernels.triton.scan import Generated
from rnnlg_cuda.ops import backends, first_use, plans, use_backend
from tests.support import emulation, interpreter


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    dtypes: tuple = (torch.float32, torch.float16, torch.bfloat16)
    slow: bool = False  # emulated or interpreted: keep problems few and small


BACKENDS = {
    "eager": Backend("eager"),
    "cpu": Backend("cpu"),
    "emulated": Backend("emulated", slow=True),
    "interpreted": Backend("interpreted", dtypes=(torch.float32, torch.float16), slow=True),
    "gpu": Backend("gpu", device="cuda"),
    "gpu_stepped": Backend("gpu_stepped", device="cuda"),  # Triton's step kernels at every size
}
ON_A_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "gpu_stepped")]
GPU_BACK_END = ["interpreted"] if interpreter.ACTIVE else ["emulated", *ON_A_GPU]
PARAMETERS = GPU_BACK_END if interpreter.ACTIVE else ["eager", "cpu", *GPU_BACK_END]


@contextmanager
def gpu_back_end_on_cpu():
    """With every kernel taken as checked, and nothing timed."""
    pytest.importorskip("triton", reason="needs Triton (the gpu-checks extra)")
    with (
        mock.patch.dict(backends.PACKAGES, cpu=gpu.__name__),
        mock.patch.object(gpu, "problem", lambda: None),
        mock.patch.object(first_use, "fault", lambda *_, **__: None),
        mock.patch.object(records, "card_name", lambda device: "the host"),
        mock.patch.object(records, "_code_version", lambda: "emulated"),  # the real one asks CuPy and NVRTC
        pinned("fixed"),
    ):
        yield


@contextmanager
def pinned(setting):
    """Also forgets each choice at once, since tests change the card's limits between calls."""
    with (
        mock.patch.dict(os.environ, {choices.SWITCH: setting}),
        mock.patch.object(choices, "made", {}),
        mock.patch.object(scan, "_ranked", inspect.unwrap(scan._ranked)),
        mock.patch.multiple(plans, _plans={}, MOST_PLANS_A_KEY=0),
    ):
        yield


def _skip_triton(kernel, *arguments, **named):
    pytest.skip("reaches a Triton kernel, which the interpreted back end covers")


@contextmanager
def activate(name, **emulation_options):
    backend = BACKENDS[name]
    if backend.device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with ExitStack() as stack:
        stack.enter_context(use_backend("eager" if name == "eager" else "fused"))
        if name == "cpu":
            stack.enter_context(threads(max(torch.get_num_threads(), 2)))
        if backend.slow:
            stack.enter_context(gpu_back_end_on_cpu())
            stack.enter_context(emulation.emulating(**emulation_options))
        if name == "emulated":
            stack.enter_context(mock.patch("triton.runtime.jit.JITFunction.run", _skip_triton))
            stack.enter_context(mock.patch.object(Generated, "rank", lambda *_: None))  # so cells take CUDA
        if name == "interpreted":
            stack.enter_context(interpreter.bounds_checked())
        if backend.device == "cuda" or name == "interpreted":
            stack.enter_context(pinned("fixed" if name == "gpu" else "stepped"))
        yield backend
