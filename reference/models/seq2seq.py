"""The encoder-decoder. Each layer of the decoder starts from the last state of the encoder's."""

from typing import Any

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models.decoder import decoder
from rnnlg_cuda.reference.models.parts import backward, embed, embed_sources, predict, stack

__all__ = ["backward", "forward"]


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    read, lengths, back_read = embed_sources(w, "source_words" if "source_words" in w else "words", batch)
    sources, start, back_encoder = stack(w, "encoder", read, lengths, None, batch.get("mask_layers"))
    x, back_x = embed(w, "words", batch["words"], batch.get("mask_x", 1))
    y, back_decoder = decoder(w, batch, x, start, sources, lengths)
    results, back_output = predict(w, batch, y)

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        dx, dstart, dsources = back_decoder(grads, back_output(grads, dnll))
        back_x(grads, dx)
        back_read(grads, back_encoder(grads, dsources, dstart)[0])

    return results, (w, back)
