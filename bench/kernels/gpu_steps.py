"""The steps by which `Scan` is judged on a GPU."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, softplus

from bench.steps.problem import Problem, Sizes, randn
from rnnlg_cuda import cells

State = tuple[Tensor, ...]
LATENTS, CLASSES, HEAD, MEMORIES = 32, 32, 64, 16
# With a gain of 1 the untrained cell is chaotic, and after 256 steps no two ways of rounding would agree.
RECURRENT_GAIN = 0.1


def from_the_gallery(name: str, sizes: Sizes) -> Problem:
    T, B, H = sizes
    cell, x = getattr(cells, name)(H, H), randn(T, B, H)
    if name == "LayerNormLSTM":
        nn.init.constant_(cell.norm_h.weight, RECURRENT_GAIN)
    state = tuple(torch.rand_like(s) for s in cell.initial_state(x[0]))
    context = (randn(B, 40, H), torch.ones(B, 40, dtype=torch.bool)) if name == "AttentionLSTM" else ()
    return Problem(cell, x, state, context, returns_output=False)


class WorldModel(nn.Module):
    """The shape of DreamerV3's recurrence. Its draws come as Gumbel noise, so that contenders can agree."""

    def __init__(self, H: int) -> None:
        super().__init__()

        def normed(inputs: int, outputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, outputs, bias=False), nn.LayerNorm(outputs)]

        self.before = nn.Sequential(*normed(LATENTS * CLASSES, H), nn.SiLU())
        self.gates = nn.Sequential(*normed(2 * H, 3 * H))
        self.posterior = nn.Sequential(*normed(2 * H, H), nn.SiLU(), nn.Linear(H, LATENTS * CLASSES))

    def forward(self, x: State, state: State) -> State:
        (seen, noise), (memory, latent) = x, state
        reset, candidate, update = self.gates(torch.cat([self.before(latent), memory], 1)).chunk(3, 1)
        memory = torch.lerp(
            memory,
            (reset.sigmoid() * candidate).tanh().type_as(memory),
            (update - 1).sigmoid().type_as(memory),
        )
        logits = self.posterior(torch.cat([memory, seen], 1)).unflatten(1, (LATENTS, CLASSES))
        odds = logits.softmax(2)
        return memory, (one_hot((logits + noise).argmax(2), CLASSES) + (odds - odds.detach())).flatten(1)


def world_model(sizes: Sizes) -> Problem:
    """The noise has a clear winner, so that no rounding changes a draw."""
    T, B, H = sizes
    noise = 64.0 * one_hot(torch.randint(CLASSES, (T, B, LATENTS)), CLASSES)
    state = torch.rand(B, H), torch.zeros(B, LATENTS * CLASSES)
    return Problem(WorldModel(H), (randn(T, B, H), noise), state, returns_output=False)


def _leaky(current: Tensor, potential: Tensor) -> tuple[Tensor, Tensor]:
    potential = 0.5 * potential + current
    smooth = (potential - 1).sigmoid()
    spikes = (potential > 1).to(smooth.dtype) + (smooth - smooth.detach())
    return spikes, potential - spikes.detach()


def spiking(sizes: Sizes) -> Problem:
    T, B, H = sizes
    return Problem(_leaky, randn(T, B, H), torch.zeros(B, H), weights=[])


def _min_gru(x: State, h: Tensor) -> Tensor:
    return torch.lerp(h, x[0], x[1].sigmoid())


def min_gru(sizes: Sizes) -> Problem:
    T, B, H = sizes
    return Problem(
        _min_gru, (randn(T, B, H), randn(T, B, H)), torch.zeros(B, H), weights=[], returns_output=False
    )


class StateSpace(nn.Module):
    """Mamba's selective scan, after its projections."""

    def __init__(self, H: int) -> None:
        super().__init__()
        self.rates = nn.Parameter(torch.rand(H, MEMORIES))

    def forward(self, x: State, memory: Tensor) -> tuple[Tensor, Tensor]:
        u, delta, b, c = x
        delta = softplus(delta)
        memory = (-delta[:, :, None] * self.rates).exp() * memory + (delta * u)[:, :, None] * b[:, None]
        return (memory * c[:, None]).sum(2), memory


def state_space(sizes: Sizes) -> Problem:
    T, B, H = sizes
    x = randn(T, B, H), randn(T, B, H), randn(T, B, MEMORIES), randn(T, B, MEMORIES)
    return Problem(StateSpace(H), x, torch.zeros(B, H, MEMORIES))


def _delta_rule(x: State, memory: Tensor) -> tuple[Tensor, Tensor]:
    q, k, v, rate = x
    memory = memory + k[..., None] * (rate[..., None] * (v - (k[..., None] * memory).sum(2)))[:, :, None]
    return (q[..., None] * memory).sum(2), memory


def delta_rule(sizes: Sizes) -> Problem:
    T, B, H = sizes
    shape = T, B, max(H // HEAD, 2), min(H, HEAD)
    keys = normalize(torch.randn(shape), dim=3).requires_grad_()
    x = randn(*shape), keys, randn(*shape), torch.rand(shape[:3]).requires_grad_()
    return Problem(_delta_rule, x, torch.zeros(*shape[1:], shape[3]), weights=[])


STEPS: dict[str, Callable[[Sizes], Problem]] = {
    **{name: partial(from_the_gallery, name) for name in cells.__all__},
    "world model": world_model,
    "spiking": spiking,
    "minGRU": min_gru,
    "state space": state_space,
    "delta rule": delta_rule,
}
