"""Picks what runs a call on a GPU: the fastest of the kernels that have passed their check."""

from functools import partial
from typing import Any

import torch

from rnnlg_cuda.errors import BackendError
from rnnlg_cuda.kernels.gpu import choices
from rnnlg_cuda.ops import backends, first_use
from rnnlg_cuda.ops.launchers import Kernel, Launcher, Twin


def select(name: str, twin: Twin, device_type: str, inputs: Any, options: Any, keep: bool) -> Launcher:
    """`twin` itself where no kernel may be used. `keep` says that a backward will follow."""
    module: Any = backends.launcher(device_type, name)
    if backends.is_native(device_type):
        return module
    lead = inputs[0]
    shapes = tuple([t if t is None else t.shape for t in inputs])
    context = backends.mode, choices.in_a_graph(), lead.device, first_use.precision(lead.dtype)
    key = name, options, keep, shapes, context
    if (launcher := choices.by_shape.get(key)) is None:
        launcher = _select(name, module, twin, inputs, options, keep)
        choices.keep_for_shape(key, launcher, lead.device)
    return launcher


def _select(name: str, module: Any, twin: Twin, inputs: Any, options: Any, keep: bool) -> Launcher:
    setting, device = choices.setting(), inputs[0].device
    sound: dict[str, Launcher] = {}
    unchecked = []
    for kernel, launcher in _candidates(module, inputs, options, setting).items():
        try:
            fault = first_use.verdict(f"the {kernel} kernel of {name}", launcher, twin, inputs, options)
        except first_use.Unchecked as error:
            unchecked.append(str(error))
            continue
        if fault is not None:
            _set_aside(fault)
            continue
        sound[kernel] = launcher
        if setting != "timed":
            return launcher
    if not sound:
        if unchecked:
            _set_aside(unchecked[0])
        return twin
    sizes = " ".join(f"{axis}≤{choices.size_class(n)}" for axis, n in first_use.free_sizes(inputs).items())
    work = f"{'training' if keep else 'running'} {name} with {first_use.variant(inputs, options)} {sizes}"
    runs = {kernel: partial(_once, launcher, inputs, options, keep) for kernel, launcher in sound.items()}
    return sound[choices.fastest(work, device, runs)]


def _candidates(module: Any, inputs: Any, options: Any, first: str) -> dict[str, Launcher]:
    if not hasattr(module, "KERNELS"):
        return {"GPU": module}
    names = sorted(module.kernels(inputs, options), key=lambda kernel: kernel != first)
    return {kernel: Kernel(module, kernel) for kernel in names}


def _set_aside(cause: str) -> None:
    if backends.mode == "fused":
        raise BackendError(cause)
    backends.warn_once(f"a fused kernel is set aside: {cause}")


def _once(launcher: Launcher, inputs: Any, options: Any, keep: bool) -> None:
    with torch.no_grad():
        size = launcher.workspace_size(inputs, options)
        workspace = inputs[0].new_empty(size, dtype=torch.float32) if keep else None
        outputs = launcher.forward(inputs, options, workspace)
        if workspace is not None:  # the weights' gradients cost the same after every kernel
            launcher.backward(inputs, options, workspace, outputs, inputs._make(False for _ in inputs))
