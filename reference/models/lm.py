"""The recurrent language model, over one window. It starts from constant `state0` (h) and `state1` (c)."""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models.parts import backward, embed, predict, stack

__all__ = ["backward", "forward"]


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    start = np.stack([batch[name] for name in ("state0", "state1") if name in batch])
    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    y, state, back_layers = stack(w, "decoder", x, batch["lengths"], start, batch.get("mask_layers"))
    results, back_output = predict(w, batch, y)

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        back_x(grads, back_layers(grads, back_output(grads, dnll))[0])

    return results | {"state": state}, (w, back)
