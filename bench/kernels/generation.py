"""`decoding.sample` and `decoding.beam_search` over a person's own step, written with torch's modules."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.measure import OURS, PLAIN, Case, Planned, Run, graphed, plainly
from rnnlg_cuda import decoding, freeze, nn
from rnnlg_cuda.options import Weights

SAMPLING, SEARCH = "sampling", "beam search"
LOOP, GRAPHED, JAX, JAX_GUMBEL = "loop", "loop, graph", "JAX", "JAX, categorical"
TOKENS = 200
SHAPES = ((96, 128, 1), (96, 128, 16), (10_000, 256, 1), (10_000, 256, 16))


def _begin_alike(ours: Sequence[Sequence[int]], theirs: Sequence[Sequence[int]]) -> bool:
    """Rounding moves a draw to the next token now and then, and the samples part ways from there."""
    same = [list(a[:10]) == list(b[:10]) for a, b in zip(ours, theirs, strict=True)]
    return sum(same) >= 0.9 * len(same)


def sampling_case(device: torch.device, V: int, H: int, B: int, weights: Weights | None = None) -> Case:
    """An embedding, a GRU cell and an output layer. The loop and JAX's categorical draw other numbers."""
    torch.manual_seed(0)
    model = torch.nn.ModuleList([torch.nn.Embedding(V, H), torch.nn.GRUCell(H, H), torch.nn.Linear(H, V)])
    (embedding, cell, output), zeros = model.to(device), torch.zeros(B, H, device=device)
    arrays = {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}

    def step(tokens: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor]]:
        h = cell(embedding(tokens), state[0])
        return output(h), (h,)

    def ours() -> list[tuple[int, ...]]:
        found = decoding.sample(step, (zeros,), start=0, end=None, seeds=range(B), max_length=TOKENS)
        return [hypothesis.tokens for (hypothesis,) in found]

    def loop() -> list[list[int]]:
        tokens, state, drawn = zeros.new_zeros(B, dtype=torch.int64), (zeros,), []
        for _ in range(TOKENS):
            logits, state = step(tokens, state)
            drawn.append(tokens := torch.multinomial(logits.softmax(dim=1), 1)[:, 0])
        return torch.stack(drawn, dim=1).tolist()

    token, h = zeros.new_zeros(B, dtype=torch.int64), zeros.clone()

    def step_in_place() -> None:
        logits, (new,) = step(token, (h,))
        token.copy_((logits - torch.empty_like(logits).exponential_().log()).argmax(dim=1))
        h.copy_(new)

    replay = graphed(step_in_place, device)

    def graphed_loop() -> list[list[int]]:
        """The step is captured once, and nothing is read back until the end."""
        token.zero_()
        h.zero_()
        drawn = token.new_empty(TOKENS, B)
        for row in drawn:
            replay()
            row.copy_(token)
        return drawn.T.tolist()

    runs: dict[str, Run] = {OURS: ours}
    agree = _begin_alike
    if weights:
        freeze(model, weights)
        agree = partial(_as_likely, arrays)
    else:
        runs |= {PLAIN: plainly(ours), LOOP: loop}
    if device.type == "cuda":
        runs[GRAPHED] = graphed_loop
    if find_spec("jax") and device.type == "cpu":
        from bench.kernels import jax_sampling

        uniforms = np.stack([np.random.default_rng(seed).random(TOKENS, np.float32) for seed in range(B)], 1)
        # Another number of threads starts JAX afresh, so only the latest is kept.
        samplers = lru_cache(1)(partial(jax_sampling.samplers, arrays, uniforms))
        runs[JAX] = lambda: samplers(torch.get_num_threads())[0]()
        runs[JAX_GUMBEL] = lambda: samplers(torch.get_num_threads())[1]()
    shape = {"V": V, "H": H, "B": B, "weights": weights or "not frozen"}
    settings: dict[str, Any] = {"memory": False, "gradients": False, "rounds": 5, "two_pools": JAX in runs}
    return Case(
        SAMPLING, shape, runs, unlike=tuple({LOOP, GRAPHED, JAX_GUMBEL} & set(runs)), agree=agree, **settings
    )


def _as_likely(arrays: dict[str, np.ndarray], ours: Any, theirs: Any) -> bool:
    """Narrow weights draw other tokens, so both samples are scored by the float32 model."""
    V, H = arrays["2.weight"].shape
    model = torch.nn.ModuleList([torch.nn.Embedding(V, H), torch.nn.GRUCell(H, H), torch.nn.Linear(H, V)])
    model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})

    def mean_logit(samples: Any) -> float:
        """Of the drawn tokens. It would be 0 if they were drawn without regard to the model."""
        tokens, h, total = torch.tensor(samples).T, None, 0.0
        for before, token in zip([tokens[0] * 0, *tokens], tokens, strict=False):
            logits = model[2](h := model[1](model[0](before), h))
            total += float((logits.gather(1, token[:, None]) - logits.mean(dim=1, keepdim=True)).mean())
        return total / len(tokens)

    return abs(mean_logit(ours) - mean_logit(theirs)) < 0.05


def search_case(device: torch.device, H: int = 128, V: int = 1000, K: int = 5, S: int = 20) -> Case:
    """The decoder of examples/own_decoder.py, for 30 steps."""
    torch.manual_seed(0)
    embedding, output = torch.nn.Embedding(V, H, device=device), torch.nn.Linear(H, V, device=device)
    decoder, sources = (
        nn.AttentionDecoder(H, H, H, H, "gru", device=device),
        torch.randn(1, S, H, device=device),
    )
    output.weight.data *= 8
    output.bias.data[1] = -30
    state, context = (torch.zeros(1, H, device=device),), (sources, decoder.keys(sources).detach())

    def step(
        tokens: Tensor, state: tuple[Tensor, ...], sources: Tensor, keys: Tensor
    ) -> tuple[Tensor, tuple[Tensor]]:
        hidden, h, _ = decoder(embedding(tokens)[None], sources, state=state[0], keys=keys)
        return output(hidden[0]), (h,)

    def ours() -> list[tuple[int, ...]]:
        (found,) = decoding.beam_search(step, state, start=1, end=1, beam=K, max_length=30, context=context)
        return [hypothesis.tokens for hypothesis in found]

    runs, shape = {OURS: ours, PLAIN: plainly(ours)}, {"V": V, "H": H, "K": K, "S": S}
    return Case(SEARCH, shape, runs, agree=lambda a, b: a == b, memory=False, gradients=False)


def cases(device: torch.device) -> Iterator[Planned]:
    for shape in SHAPES:
        yield partial(sampling_case, device, *shape)
    for weights in ("float32", "int8") if device.type == "cpu" else ():
        yield partial(sampling_case, device, *SHAPES[2], weights)
    yield partial(search_case, device)
