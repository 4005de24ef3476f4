"""Compares a generated GPU kernel with its twin, the first time that it runs on a card.

The case is a corner of the real call, since nothing is known of the ranges that a cell's inputs may take.
"""

import hashlib
from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu import records, trials
from rnnlg_cuda.kernels.signatures.scan import ROW, TOKEN, Call
from rnnlg_cuda.ops import backends
from rnnlg_cuda.scan.kernel import Kernel
from rnnlg_cuda.scan.sizes import Values

LENGTHS, LIMIT = (3, 2, 3, 1), 2e-3  # of the case's rows
UNTRIED = "could not be tried on this call"

_faults: WeakKeyDictionary[Kernel, dict[Hashable, str | None]] = WeakKeyDictionary()


def fault(kernel: Kernel, call: Call, sizes: Values) -> str | None:
    """Why the kernel must not run. Only a pass is kept on disk: a failure may lie with this call's data."""
    device = call.state[0].device
    if backends.is_native(device.type):
        return None
    known, variant = _faults.setdefault(kernel, {}), kernel.launcher.variant(kernel.layout(sizes), device)
    if (key := (device, variant)) not in known:
        digest = hashlib.sha256(kernel.source.encode()).hexdigest()
        question = f"fault of the generated kernel {digest}, {variant}, on {records.card_name(device)}"
        if records.read(question) is not None:
            known[key] = None
        elif not trials.capturing(device):
            trials.wait(device)  # raises for an earlier kernel's fault, which must not be laid at this one
            if (found := trials.in_new_thread(lambda: _fault(kernel, call, sizes), device)) == UNTRIED:
                return None  # all its rows are empty, or its results are not numbers
            known[key] = found
            if found is None:
                records.write(question, {"fault": None})
    found = known.get(key, "is not yet checked; make the call once before capturing it")
    return found and f"the kernel in {kernel.path} {found}"


def _corner(kernel: Kernel, call: Call, B: int) -> Call | None:
    """The longest rows, whose steps are repeated where they have too few."""
    like = call.state[0]
    real = (
        torch.full((B,), call.T, device=like.device)
        if call.lengths is None
        else call.lengths.clamp(0, call.T)
    )
    longest, rows = real.topk(min(len(LENGTHS), int(real.count_nonzero())))
    if not len(rows):
        return None
    steps = torch.arange(max(LENGTHS), device=like.device)[:, None] % longest

    def cut(kind: int, t: Tensor) -> Tensor:
        t = t.detach()
        return (
            t.reshape(call.T, B, -1)[steps, rows]
            if kind == TOKEN
            else t.reshape(B, -1)[rows]
            if kind == ROW
            else t
        )

    inputs = [cut(x.kind, t) for x, t in zip(kernel.plan.inputs, call.inputs, strict=True)]
    resets = None if call.resets is None else cut(TOKEN, call.resets)[..., 0]
    lengths = real.new_tensor(LENGTHS[: len(rows)])
    return Call(len(steps), call.reverse, lengths, resets, [cut(ROW, s) for s in call.state], inputs)


def _fault(kernel: Kernel, real: Call, sizes: Values) -> str | None:
    if (call := _corner(kernel, real, len(real.state[0]))) is None:
        return UNTRIED
    try:
        errors = list(_errors(kernel, call, sizes))
    except (torch.OutOfMemoryError, MemoryError):  # these say nothing about the kernel
        raise
    except Exception as error:  # CuPy has many kinds, with no common base
        first_line = str(error).strip().partition("\n")[0]
        return f"fails to compile or launch ({type(error).__name__}: {first_line})"
    if not errors:
        return UNTRIED
    worst = torch.tensor(errors).max()
    return None if worst <= LIMIT else f"disagrees with plain PyTorch (relative error {worst:.1e})"


def _errors(kernel: Kernel, call: Call, sizes: Values) -> Iterator[float]:
    random, device = torch.Generator().manual_seed(0), call.state[0].device
    state, inputs = (
        [t.to("cpu", torch.float64).requires_grad_() if t.is_floating_point() else t.cpu() for t in ts]
        for ts in (call.state, call.inputs)
    )
    lengths, resets = (t if t is None else t.cpu() for t in (call.lengths, call.resets))
    twin = Call(call.T, call.reverse, lengths, resets, state, inputs)
    expected = kernel.twin(twin, sizes)
    # The last state of a cell that can fault is a code, which neither resets nor has a gradient.
    fault = len(expected) - 1 if kernel.graph.faults else None
    floats = [y for y in expected[len(kernel.graph.outputs) : fault] if y.is_floating_point()]
    if floats and not any(y.isfinite().all() for y in floats):
        return
    grads = [torch.randn(y.shape, generator=random, device="cpu").to(y.dtype) for y in expected]
    for d in [*grads[kernel.graph.own : len(kernel.graph.outputs)], *grads[-1:] * (fault is not None)]:
        d.zero_()
    layout, launcher = kernel.layout(sizes), kernel.launcher
    workspace = torch.full(
        (launcher.workspace_size(layout, call.T, len(call.state[0])),), torch.nan, device=device
    )
    found = launcher.forward(layout, call, workspace)
    found += launcher.backward(
        layout, call, workspace, [d.to(y) for d, y in zip(grads, found, strict=True)], layout.learnt
    )
    for i, x in enumerate(kernel.plan.inputs, len(expected) + len(state)):
        last = len(found) - 1 - kernel.plan.inputs[::-1].index(x)
        if i != last and found[i] is not None:  # the twin reads a weight that is passed twice only once
            found[last] = found[i] if found[last] is None else found[i] + found[last]
    wanted = [
        *expected,
        *kernel.twin_gradients(twin, sizes, grads, [s.requires_grad for s in state] + list(layout.learnt)),
    ]
    ignored = () if fault is None else (fault, fault + len(state))
    for number, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        if theirs is not None and number not in ignored:
            theirs = theirs.detach().double()
            finite, got = theirs.isfinite(), 0 if ours is None else ours.cpu().view(theirs.shape)
            yield float((theirs - got)[finite].norm() / (theirs[finite].norm() + 0.5))
