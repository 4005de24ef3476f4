"""Launches a cell's generated kernels (see `cuda/scan.cuh`). cuBLAS makes the weights' gradients."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from rnnlg_cuda.kernels.cache import folder
from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.kernels.cuda.program import Arguments, Program
from rnnlg_cuda.kernels.signatures.scan import (
    AREAS,
    GRADS,
    KEPT,
    NOWHERE,
    SHARED,
    WEIGHT,
    Call,
    Layout,
    carried,
    empty_outputs,
)

LANGUAGE, OWN_PRODUCTS = "cuda", False
THREADS = 512
# Each block reads the weights again at each step. By L2's bandwidth, a Python loop should win beyond these.
MOST_BYTES_A_ROW, MOST_BYTES_A_STEP = 2**24, 2**30
Maybe = Sequence[Tensor | None]


@cache
def program(source: str, spilled: bool = False) -> Program:
    built = Program("scan.cuh", torch.float32, {"THREADS": THREADS, "SPILLED": int(spilled)})
    built.source += source
    return built


def prepare(source: str) -> Path:
    """Leaves the source for people to read. CuPy compiles and caches it at its first launch."""
    path = folder() / f"cell-{hashlib.sha256(source.encode()).hexdigest()[:20]}.cu"
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(program(source).source, "utf-8")
    return path


def workspace_size(layout: Layout, T: int, B: int) -> int:
    return T * B * layout.areas[KEPT]


def _vectors(layout: Layout, backward: bool) -> int:
    """The floats that a block holds besides weights. The 1 stands in for absent resets."""
    inputs = zip(layout.inputs, layout.learnt, strict=True)
    summed = sum(width for (kind, width), learnt in inputs if learnt and kind == SHARED) if backward else 0
    return 1 + sum(layout.areas) + sum(layout.states) + summed


def _room(device: torch.device) -> int:
    return launch.shared_limit(device) // 4 - 4 * THREADS


def variant(layout: Layout, device: torch.device) -> str:
    """What decides the compiled code, besides the source."""
    return (
        f"spilling in {sum(_vectors(layout, backward) > _room(device) for backward in (False, True))} passes"
    )


def too_large(layout: Layout, B: int) -> bool:
    """A table's gradient counts too, since each row sums its own."""
    size = 4 * (sum(p.N * p.K for p in layout.products) + _vectors(layout, True) - _vectors(layout, False))
    return size > MOST_BYTES_A_ROW or size * B > MOST_BYTES_A_STEP


def _as_floats(tensor: Tensor | None) -> Tensor | None:
    """The kernel takes an integer as two. It is contiguous, but one element may have any stride."""
    return (
        tensor
        if tensor is None or tensor.dtype == torch.float32
        else tensor.as_strided((tensor.numel(),), (1,)).view(torch.float32)
    )


def _launch(
    layout: Layout, call: Call, name: str, kept: Tensor | None, grads: Tensor | None, tensors: Maybe
) -> None:
    like, backward = call.state[0], name == "backward"
    weights = [call.inputs[layout.products[n].weight] for n in getattr(layout, name) if n is not None]
    matrices = [weight if backward else weight.T for weight in weights]
    rows = [(pad(m, (0, -m.shape[1] % 4)) if m.shape[1] % 4 else m).flatten() for m in matrices]
    packed = torch.cat(rows) if rows else None  # a copy even of one, since a view may not suit float4
    vectors, room = _vectors(layout, backward), _room(like.device)
    spilled = vectors > room
    held = 0 if spilled else vectors
    resident = min(room - held, sum(map(len, rows))) // 4
    arguments: Arguments = {
        "T": call.T,
        "B": len(like),
        "S0": layout.S[0],
        "S1": layout.S[1],
        "reverse": int(call.reverse),
        "resident": resident,
        "spill_width": vectors,
        "lengths": call.lengths,
        "weights": packed,
        "spill": like.new_empty(len(like), vectors, dtype=torch.float32) if spilled else None,
        "kept": kept,
        "grads": grads,
    }
    arguments |= {f"t{slot}": _as_floats(t) for slot, t in enumerate((call.resets, *tensors), len(AREAS))}
    shared = 4 * (4 * (THREADS + resident) + held)
    launch.Kernel(program(layout.source, spilled), name, THREADS, shared)(len(like), arguments)


def forward(layout: Layout, call: Call, workspace: Tensor | None) -> list[Tensor]:
    """The outputs, and then the last state."""
    state, outputs = [s.clone() for s in call.state], empty_outputs(layout, call)
    _launch(
        layout, call, "forward", workspace, None, (*state, *outputs, *call.inputs, *[None] * len(call.inputs))
    )
    return outputs + state


def backward(layout: Layout, call: Call, workspace: Tensor, grads: Maybe, needs: Sequence[bool]) -> Maybe:
    """The gradients of the first state, and then of the inputs that `needs` marks."""
    like, tokens = workspace, call.T * len(call.state[0])
    pairs = zip(grads, layout.outputs, strict=False)
    outputs = [like.new_zeros(tokens, width) if d is None else d for d, width in pairs]
    state, records = carried(call, grads[len(outputs) :]), like.new_empty(tokens, layout.areas[GRADS])
    found: list[Tensor | None] = [
        (like.new_empty(len(call.state[0]), *t.shape) if kind == SHARED else torch.zeros_like(t))
        if learnt and kind != WEIGHT
        else None
        for t, (kind, _), learnt in zip(call.inputs, layout.inputs, layout.learnt, strict=True)
    ]
    _launch(
        layout,
        call,
        "backward",
        workspace,
        records if records.numel() else None,
        (*state, *outputs, *call.inputs, *found),
    )
    for i, (d, (kind, _), need) in enumerate(zip(found, layout.inputs, needs, strict=True)):
        found[i] = None if d is None or not need else d.sum(dim=0) if kind == SHARED else d
    kept = workspace.view(tokens, layout.areas[KEPT])
    with torch.autocast(like.device.type, enabled=False):
        for p in layout.products:
            if p.grad != NOWHERE and needs[p.weight]:
                found[p.weight] = records.narrow(1, p.grad, p.N).T @ kept.narrow(1, p.operand, p.K)
    return [*state, *found]
