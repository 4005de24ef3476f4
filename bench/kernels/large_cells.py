"""Matrix states and attention at their published sizes through `Scan`, forward and backward."""

import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import Conv1d, Linear, LSTMCell
from torch.nn.functional import normalize, pad

from bench.measure import OURS, Case, Planned, Run, on, tensors_agree, with_gradients
from bench.steps.problem import Problem, randn
from rnnlg_cuda import cells, nn

WORK, LONG, ONE_ROW = "large cells", "a long delta rule", "one wide row"
CHUNKWISE, LOOP = "fla's chunkwise form", "loop"
HEADS, HEAD_SIZE, ROUNDS = 4, 64, 3


def delta_rule(x: tuple[Tensor, ...], memory: Tensor) -> tuple[Tensor, Tensor]:
    query, key, value, rate = x
    change = rate[:, :, None] * (value - torch.einsum("bhk,bhkv->bhv", key, memory))
    memory = memory + key[:, :, :, None] * change[:, :, None]
    return torch.einsum("bhk,bhkv->bhv", query / math.sqrt(HEAD_SIZE), memory), memory


class LocationSensitive(torch.nn.Module):
    """The attention of Tacotron 2, with the LSTM that makes its query: Shen et al. 2018, section 2.2."""

    def __init__(self, inputs: int, H: int, E: int, A: int = 128, filters: int = 32) -> None:
        super().__init__()
        self.lstm, self.filters = LSTMCell(inputs + E, H), Conv1d(2, filters, 31, padding=15, bias=False)
        self.query, self.location = Linear(H, A, bias=False), Linear(filters, A, bias=False)
        self.score = Linear(A, 1, bias=False)

    def forward(
        self, x: Tensor, state: tuple[Tensor, ...], sources: Tensor, keys: Tensor, padding: Tensor
    ) -> tuple[Tensor, ...]:
        read, h, c, weights, total = state
        h, c = self.lstm(torch.cat([x, read], dim=1), (h, c))
        location = self.location(self.filters(torch.stack([weights, total], dim=1)).transpose(1, 2))
        scores = self.score((self.query(h)[:, None] + location + keys).tanh()).squeeze(2)
        weights = scores.masked_fill(padding, -math.inf).softmax(dim=1)
        return torch.bmm(weights[:, None], sources).squeeze(1), h, c, weights, total + weights


def _delta_problem(T: int, B: int) -> Problem:
    torch.manual_seed(0)
    shape = T, B, HEADS, HEAD_SIZE
    keys, rates = (
        normalize(torch.randn(shape), dim=3).requires_grad_(),
        torch.rand(shape[:3], requires_grad=True),
    )
    x = randn(*shape), keys, randn(*shape), rates
    return Problem(delta_rule, x, torch.zeros(B, HEADS, HEAD_SIZE, HEAD_SIZE), weights=[])


def _runs(problem: Problem) -> dict[str, Run]:
    """Through `Scan`, and as the loop."""
    layer, learnt = nn.Scan(problem.cell), problem.learnt()
    return {
        OURS: on("fused", with_gradients(lambda: layer(*problem.arguments)[0], learnt)),
        LOOP: with_gradients(lambda: problem.loop()[0], learnt),
    }


def _chunkwise(problem: Problem, rows: int) -> Run:
    """Over the first rows. fla gets its tensors with the heads ahead of the steps, as it wants them."""
    from fla.ops.delta_rule.naive import delta_rule_chunkwise

    theirs = [t.detach()[:, :rows].movedim(0, 2).contiguous().requires_grad_() for t in problem.x]
    others = problem.x[0].shape[1] - rows

    def forward() -> Tensor:
        output = delta_rule_chunkwise(*theirs)[0].movedim(2, 0)
        return pad(output, (0, 0, 0, 0, 0, others)) if others else output  # to get the same gradient

    return with_gradients(forward, theirs)


def _agree_with_fla(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    output, *grads = theirs
    rows = len(grads[0])
    return tensors_agree([t[:, :rows] for t in ours], [output[:, :rows], *(d.movedim(2, 0) for d in grads)])


def delta_case(device: torch.device, T: int = 256, B: int = 8) -> Case:
    problem = _delta_problem(T, B)
    runs = {OURS: _runs(problem)[OURS], CHUNKWISE: _chunkwise(problem, B)}
    shape = {"cell": f"The delta rule, {HEADS} × {HEAD_SIZE} × {HEAD_SIZE}", "T": T, "B": B}
    return Case(WORK, shape, runs, agree=_agree_with_fla, memory=False)


def long_case(device: torch.device, T: int = 4096, B: int = 8) -> Case:
    """fla takes so long here that it checks one row."""
    problem = _delta_problem(T, B)
    run = _runs(problem)[OURS]
    results = run()
    if not _agree_with_fla(results, _chunkwise(problem, 1)()):
        raise AssertionError(f"{LONG}: {CHUNKWISE} and ours give different results")
    notes = {"result_bytes": sum(t.nbytes for t in results)}
    return Case(LONG, {"T": T, "B": B}, {OURS: run}, once=True, notes=notes)


def attention_case(device: torch.device, H: int, T: int = 50, B: int = 8, S: int = 120, E: int = 512) -> Case:
    torch.manual_seed(0)
    cell = LocationSensitive(H // 4, H, E)
    state = tuple(torch.zeros(B, size) for size in (E, H, H, S, S))
    padding = torch.arange(S) >= torch.randint(S // 2, S + 1, (B, 1))
    context = randn(B, S, E), randn(B, S, cell.query.out_features), padding
    problem = Problem(cell, randn(T, B, H // 4), state, context, returns_output=False)
    shape = {"cell": f"Tacotron 2's attention, H = {H:,}", "T": T, "B": B}
    return Case(WORK, shape, _runs(problem), memory=False, rounds=ROUNDS)


def one_row_case(device: torch.device, name: str, H: int, T: int = 96) -> Case:
    torch.manual_seed(0)
    cell, x = getattr(cells, name)(H, H, *[HEAD_SIZE] * (name == "DeltaNet")), randn(T, 1, H)
    problem = Problem(cell, x, cell.initial_state(x[0]), returns_output=False)
    return Case(ONE_ROW, {"cell": name, "H": H}, _runs(problem), memory=False, rounds=ROUNDS)


def cases(device: torch.device) -> Iterator[Planned]:
    if find_spec("fla"):
        yield from (partial(delta_case, device), partial(long_case, device))
    yield from (partial(attention_case, device, H) for H in (256, 1024))
    for name in ("DeltaNet", "SelectiveSSM", "SpikingLIF"):
        yield partial(one_row_case, device, name, 512)
