"""The feed-forward language model:  y_t = U tanh(W [x_{t-n+2}, …, x_t] + b) + c.

`state0` (B,n-2,H) holds the embeddings from before the window, as constants.
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models.parts import backward, dense, embed, predict

__all__ = ["backward", "forward"]


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    T, kept = len(x), batch["state0"].shape[1]
    seen = np.concatenate([batch["state0"].transpose(1, 0, 2), x])
    hidden, back_inner = dense(w, "inner", *(seen[i : i + T] for i in range(kept + 1)), tanh=True)
    y, back_outer = dense(w, "outer", hidden)
    results, back_output = predict(w, batch, y)

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        dseen = np.zeros(seen.shape)
        for i, dshifted in enumerate(back_inner(grads, *back_outer(grads, back_output(grads, dnll)))):
            dseen[i : i + T] += dshifted
        back_x(grads, dseen[kept:])

    state = np.stack([seen[length : length + kept, b] for b, length in enumerate(batch["lengths"])])
    return results | {"state": state[None]}, (w, back)
