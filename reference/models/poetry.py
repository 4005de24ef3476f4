"""The keyword-planned poet. It attends over the keyword's states and then the earlier lines'.

h_0 = tanh(W [the keyword's last state, the earlier lines'] + b)        x_t = E[word_t] + P[characters left]
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models.decoder import decoder
from rnnlg_cuda.reference.models.parts import backward, dense, embed, embed_sources, predict, stack

__all__ = ["backward", "forward"]


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    read, lengths, back_read = embed_sources(w, "words", batch)
    before, of_before, back_before = stack(w, "encoder", read, lengths)
    characters, back_characters = embed(w, "words", batch["keywords"].T)
    keyword, of_keyword, back_keyword = stack(w, "keyword_encoder", characters, batch["keyword_lengths"])
    start, back_bridge = dense(w, "bridge", of_keyword, of_before, tanh=True)

    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    places, back_places = embed(w, "places", np.maximum(batch["left"] - np.arange(len(x))[:, None], 0))
    sources, K = np.concatenate([keyword, before]), len(keyword)
    y, back_decoder = decoder(w, batch, x + places, start, sources, K + lengths)
    results, back_output = predict(w, batch, y)

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        dx, dstart, dsources = back_decoder(grads, back_output(grads, dnll))
        back_x(grads, dx)
        back_places(grads, dx)
        dof_keyword, dof_before = back_bridge(grads, dstart)
        back_characters(grads, back_keyword(grads, dsources[:K], dof_keyword)[0])
        back_read(grads, back_before(grads, dsources[K:], dof_before)[0])

    return results, (w, back)
