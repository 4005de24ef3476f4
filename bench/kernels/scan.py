"""The gallery's cells through `Scan`, against their own loops, forward and backward."""

import warnings
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from bench.kernels.peers import compile_afresh, with_graphs
from bench.measure import OURS, Case, Planned, Run, on, with_gradients
from rnnlg_cuda import cells, nn

WORK, PLAIN, GROWTH = "scan", "scan of an LSTMCell", "scan growth"
LOOP, SCRIPT, COMPILED_STEP, COMPILED_LOOP, HAND = (
    "loop",
    "TorchScript",
    "torch.compile of a step",
    "torch.compile of the loop",
    "nn.LSTM",
)
JAX = "JAX"
SOURCES, ROUNDS = 20, 5
NO_FEEDBACK = ("SelectiveSSM", "DeltaNet")  # whose step does not read its last output


class Loop(torch.nn.Module):
    """As a person writes it."""

    def __init__(self, cell: Any) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, x: Tensor, state: tuple[Tensor, ...], *context: Tensor) -> Tensor:
        outputs = []
        for step in x.unbind():
            state = self.cell(step, state, *context)
            outputs.append(state[0])
        return torch.stack(outputs)


def problem(device: torch.device, name: str, T: int, B: int, H: int) -> tuple[Any, list[Any], list[Tensor]]:
    """The cell, its arguments, and what gets a gradient. It is in `eval()`, so that zoneout draws nothing."""
    torch.manual_seed(0)
    cell = getattr(cells, name)(H, H).to(device).eval()
    x = torch.randn(T, B, H, device=device, requires_grad=True)
    state = tuple(torch.rand_like(s).requires_grad_() for s in cell.initial_state(x[0]))
    arguments, learnt = [x, state], [x, *(state[1:] if name in NO_FEEDBACK else state), *cell.parameters()]
    if name == "AttentionLSTM":
        learnt.append(torch.randn(B, SOURCES, H, device=device, requires_grad=True))
        arguments += learnt[-1], (torch.arange(SOURCES) <= torch.randint(SOURCES, (B, 1))).to(device)
    return cell, arguments, learnt


def scripted(cell: Any, arguments: list[Any]) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(Loop(cell), tuple(arguments), check_trace=False)


def _agree(ours: list[Tensor], theirs: list[Any]) -> bool:
    """Fifty steps of layer norm magnify float32's rounding, in every contender."""
    pairs = zip(ours, map(torch.from_dlpack, theirs), strict=True)
    return all((a - b).norm() <= 2e-3 * b.norm() + 1e-5 for a, b in pairs)


def _compilers(cell: Any, arguments: list[Any], learnt: list[Tensor], whole: bool) -> dict[str, Run]:
    script = scripted(cell, arguments)
    step = cache(lambda threads: Loop(compile_afresh(cell)))  # torch compiles for one number of threads
    forwards = {
        SCRIPT: lambda: script(*arguments),
        COMPILED_STEP: lambda: step(torch.get_num_threads())(*arguments),
    }
    if whole:
        compiled = torch.compile(Loop(cell), fullgraph=True, dynamic=False)
        forwards[COMPILED_LOOP] = lambda: compiled(*arguments)
    runs = {peer: with_gradients(forward, learnt) for peer, forward in forwards.items()}
    for _ in range(3):  # TorchScript optimises after it has profiled some calls
        runs[SCRIPT]()
    return runs


def _in_jax(cell: Any, arguments: list[Any], learnt: list[Tensor]) -> Run:
    from bench.kernels import jax_cells

    # Another number of threads starts JAX afresh, so only the latest is kept.
    compiled = lru_cache(1)(partial(jax_cells.with_gradients, cell, arguments, learnt))
    return lambda: compiled(torch.get_num_threads())()


def case(device: torch.device, name: str, B: int, compilers: bool, T: int = 50, H: int = 128) -> Case:
    """Against the loop, and either torch's compilers or, where it is installed, JAX."""
    cell, arguments, learnt = problem(device, name, T, B, H)
    layer = nn.Scan(cell)
    runs = {
        OURS: on("fused", with_gradients(lambda: layer(*arguments)[0], learnt)),
        LOOP: with_gradients(lambda: Loop(cell)(*arguments), learnt),
    }
    runs = with_graphs(runs, device)
    if compilers:
        runs |= _compilers(cell, arguments, learnt, whole=name == "LayerNormLSTM" and device.type == "cpu")
    elif find_spec("jax"):
        runs[JAX] = _in_jax(cell, arguments, learnt)
    return Case(
        WORK, {"cell": name, "B": B}, runs, agree=_agree, memory=False, rounds=ROUNDS, two_pools=JAX in runs
    )


def gallery_cases(device: torch.device, compilers: bool) -> Iterator[Planned]:
    for name in cells.__all__:
        for B in (1, 16, 64):
            yield partial(case, device, name, B, compilers)


def plain_case(device: torch.device, B: int, T: int = 50, H: int = 128) -> Case:
    torch.manual_seed(0)
    layer, hand = nn.Scan(torch.nn.LSTMCell(H, H)).to(device), nn.LSTM(H, H).to(device)
    hand.load_state_dict({f"{key}_l0": value for key, value in layer.cell.state_dict().items()})
    x = torch.randn(T, B, H, device=device, requires_grad=True)
    runs = {
        name: on("fused", with_gradients(lambda module=module: module(x)[0], [x, *module.parameters()]))  # type: ignore[misc]
        for name, module in ((OURS, layer), (HAND, hand))
    }
    return Case(PLAIN, {"B": B}, with_graphs(runs, device))


def growth_case(device: torch.device, T: int, B: int) -> Case:
    cell, arguments, learnt = problem(device, "LayerNormLSTM", T, B, 128)
    layer = nn.Scan(cell)
    return Case(
        GROWTH, {"T": T, "B": B}, {OURS: on("fused", with_gradients(lambda: layer(*arguments)[0], learnt))}
    )


def cases(device: torch.device) -> Iterator[Planned]:
    """On a CPU, torch's compilers take so long that they have a suite of their own, `scan_compilers`."""
    yield from gallery_cases(device, compilers=device.type != "cpu")
    for B in (1, 16, 64):
        yield partial(plain_case, device, B)
    for T, B in [(50, 16), (500, 16), (50, 160)]:
        yield partial(growth_case, device, T, B)
