"""Draws one sentence, with a temperature, top-k and top-p."""

from collections.abc import Callable

import numpy as np

from rnnlg_cuda.reference.beam_search import Prefix
from rnnlg_cuda.reference.functions import Array, log_softmax


def draw(log_p: Array, uniform: float, temperature: float, top_k: int, top_p: float) -> int:
    """The token in whose share 1 - uniform falls. The shares lie in the order of the tokens, or with top-k
    from the likeliest down, where equal ones may come in any order.
    A banned token has the log probability -inf."""
    tokens = np.arange(len(log_p))
    if 0 < top_k < len(log_p):
        tokens = np.argsort(-log_p, kind="stable")[:top_k]
    shares = np.exp(log_softmax(log_p[tokens] / temperature))
    if top_p < 1:
        likelier = np.array([shares[shares > share].sum() for share in shares])
        shares = np.where(likelier < top_p, shares, 0)
    cumulative = np.cumsum(shares)
    return int(tokens[np.argmax(cumulative >= (1 - uniform) * cumulative[-1])])


def sample(
    next_logits: Callable[[Prefix], Array],
    end: int | None,
    uniforms: Array,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    banned: Callable[[Prefix], Array] | None = None,
) -> tuple[Prefix, float]:
    """The sentence without `end`, and its log probability under the model itself. Each token takes one of
    the `uniforms`, and the last of them is for `end`, if there is one."""
    prefix: Prefix = ()
    total = 0.0
    for length, uniform in enumerate(uniforms, 1):
        log_p = log_softmax(next_logits(prefix))
        if banned:
            log_p[banned(prefix)] = -np.inf
        if length == len(uniforms) and end is not None:
            log_p[np.arange(len(log_p)) != end] = -np.inf
        token = draw(log_p, uniform, temperature, top_k, top_p)
        total += log_p[token]
        if token == end:
            break
        prefix = (*prefix, token)
    return prefix, total
