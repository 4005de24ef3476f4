"""Steps of the kinds found in projects that cannot be installed. Each keeps the habits of its kind."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Independent, OneHotCategorical
from torch.nn.functional import dropout, one_hot

from bench.steps.problem import Draws, Problem, Sizes, randn, zeros

State = tuple[Tensor, ...]
Belief = dict[str, Tensor]
ACTIONS, LATENTS, CLASSES = 6, 8, 8


class StraightThrough(OneHotCategorical):
    """One-hot draws with the gradient of their probabilities, which are mixed with 1% of the uniform."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits=(0.99 * logits.softmax(-1) + 0.01 / CLASSES).log())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return super().sample(sample_shape) + (self.probs - self.probs.detach())


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.LayerNorm(outputs), nn.SiLU())


class WorldModel(nn.Module):
    """Hafner et al. 2023, "Mastering diverse domains through world models": the recurrent state-space model.
    It has a dict for a state, branches on where episodes begin, and draws through `torch.distributions`."""

    def __init__(self, H: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(1, H))
        self.before = _block(LATENTS * CLASSES + ACTIONS, H)
        self.gates = nn.Sequential(nn.Linear(2 * H, 3 * H, bias=False), nn.LayerNorm(3 * H))
        self.prior, self.posterior = (
            nn.Sequential(_block(n, H), nn.Linear(H, LATENTS * CLASSES), nn.Unflatten(1, (LATENTS, CLASSES)))
            for n in (H, 2 * H)
        )

    def beginning(self, B: int) -> Belief:
        memory = self.first.tanh().repeat(B, 1)
        logits = self.prior(memory)
        likeliest = one_hot(logits.argmax(-1), CLASSES) + (logits - logits.detach())
        return {"memory": memory, "logits": torch.zeros_like(logits), "latent": likeliest}

    def belief(self, memory: Tensor, logits: Tensor) -> Belief:
        latent = Independent(StraightThrough(logits), 1).sample()
        return {"memory": memory, "logits": logits, "latent": latent}

    def forward(self, x: State, state: Belief) -> tuple[tuple[Belief, Belief], Belief]:
        action, seen, begins = x
        if begins.sum() == len(begins):
            state, action = self.beginning(len(begins)), torch.zeros(len(begins), ACTIONS)
        elif begins.sum() > 0:
            action, fresh = action * (1 - begins[:, None]), self.beginning(len(begins))
            for key, old in state.items():
                share = begins.reshape(-1, *[1] * (old.dim() - 1))
                fresh[key] = old * (1 - share) + fresh[key] * share
            state = fresh
        inputs = self.before(torch.cat([state["latent"].flatten(1), action], -1))
        reset, candidate, update = self.gates(torch.cat([inputs, state["memory"]], -1)).chunk(3, -1)
        update = (update - 1).sigmoid()
        memory = update * (reset.sigmoid() * candidate).tanh() + (1 - update) * state["memory"]
        prior = self.belief(memory, self.prior(memory))
        posterior = self.belief(memory, self.posterior(torch.cat([memory, seen], -1)))
        return (prior, posterior), posterior


def world_model(sizes: Sizes) -> Problem:
    T, B, H = sizes
    begins = (torch.rand(T, B) < 0.03).float()
    begins[0], begins[1], begins[2, 0] = 1, 0, 1  # each branch is taken

    def draws(beliefs: tuple[Belief, Belief]) -> Draws:
        return [
            (StraightThrough(b["logits"]).probs.flatten(1, 2), b["latent"].argmax(-1).flatten(1))
            for b in beliefs
        ]

    state = {"memory": zeros(B, H)} | {key: zeros(B, LATENTS, CLASSES) for key in ("logits", "latent")}
    return Problem(WorldModel(H), (randn(T, B, ACTIONS), randn(T, B, H), begins), state, draws=draws)


def policy_lstm(sizes: Sizes) -> Problem:
    """A recurrent policy calls a whole `nn.LSTM` for one step, having cleared the rows that are done."""
    T, B, H = sizes
    lstm = nn.LSTM(H, H)

    def step(x: State, state: State) -> State:
        features, done = x
        alive = (1.0 - done).view(1, -1, 1)
        _, (h, c) = lstm(features[None], (alive * state[0], alive * state[1]))
        return h[0], c[0]

    x = randn(T, B, H), (torch.rand(T, B) < 0.1).float()
    return Problem(step, x, (randn(B, H), randn(B, H)), weights=lstm, returns_output=False)


class ConvLSTM(nn.Module):
    """Shi et al. 2015, "Convolutional LSTM network"."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.gates = nn.Conv2d(inputs + channels, 4 * channels, 3, padding=1)

    def forward(self, frame: Tensor, state: State) -> State:
        h, c = state
        i, f, o, g = self.gates(torch.cat([frame, h], dim=1)).split(self.channels, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


def conv_lstm(sizes: Sizes) -> Problem:
    """Frames of 8 × 8 pixels and 3 colours, and H / 8 channels of state."""
    T, B, H = sizes
    state = randn(B, H // 8, 8, 8), randn(B, H // 8, 8, 8)
    return Problem(ConvLSTM(3, H // 8), randn(T, B, 3, 8, 8), state, returns_output=False)


class SpeechDecoder(nn.Module):
    """Shen et al. 2018, "Natural TTS synthesis by conditioning WaveNet on mel spectrogram predictions".
    It keeps its state and its sources in attributes, and masks the scores through `.data`."""

    CARRIED = ("query", "query_cell", "hidden", "cell", "weights", "total", "read")
    query: Tensor
    query_cell: Tensor
    hidden: Tensor
    cell: Tensor
    total: Tensor

    def __init__(self, H: int, sources: Tensor, padding: Tensor) -> None:
        super().__init__()
        E, A = sources.shape[2], H // 2
        self.attention_lstm, self.decoder_lstm = nn.LSTMCell(H + E, H), nn.LSTMCell(H + E, H)
        self.from_query, self.score = nn.Linear(H, A, bias=False), nn.Linear(A, 1, bias=False)
        self.filters = nn.Conv1d(2, H // 8, 31, padding=15, bias=False)
        self.from_location = nn.Linear(H // 8, A, bias=False)
        self.to_frame, self.to_stop = nn.Linear(H + E, 80), nn.Linear(H + E, 1)
        self.sources, self.keys, self.padding = sources, randn(*padding.shape, A), padding
        self.weights, self.read = torch.zeros(padding.shape), torch.zeros(len(sources), E)

    def decode(self, x: Tensor) -> State:
        inputs = torch.cat([x, self.read], -1)
        self.query, self.query_cell = self.attention_lstm(inputs, (self.query, self.query_cell))
        self.query = dropout(self.query, 0.1, self.training)
        location = self.filters(torch.cat([self.weights[:, None], self.total[:, None]], dim=1))
        match = self.from_query(self.query[:, None]) + self.from_location(location.transpose(1, 2))
        scores = self.score((match + self.keys).tanh()).squeeze(-1)
        scores.data.masked_fill_(self.padding, -math.inf)
        self.weights = scores.softmax(dim=1)
        self.read = torch.bmm(self.weights[:, None], self.sources).squeeze(1)
        self.total = self.total + self.weights
        inputs = torch.cat([self.query, self.read], -1)
        self.hidden, self.cell = self.decoder_lstm(inputs, (self.hidden, self.cell))
        self.hidden = dropout(self.hidden, 0.1, self.training)
        both = torch.cat([self.hidden, self.read], dim=1)
        return self.to_frame(both), self.to_stop(both), self.weights


def speech_decoder(sizes: Sizes, S: int = 40) -> Problem:
    """In `eval()`, so that its dropout draws nothing."""
    T, B, H = sizes
    padding = torch.arange(S) >= torch.randint(S // 2, S + 1, (B, 1))
    decoder = SpeechDecoder(H, randn(B, S, H), padding).eval()

    def step(x: Tensor, state: State) -> tuple[State, State]:
        for name, value in zip(decoder.CARRIED, state, strict=True):
            setattr(decoder, name, value)
        return decoder.decode(x), tuple([getattr(decoder, name) for name in decoder.CARRIED])

    state = tuple(zeros(B, n) for n in (H, H, H, H, S, S, H))
    weights = [decoder.sources, decoder.keys, *decoder.parameters()]
    return Problem(step, randn(T, B, H), state, weights=weights)
