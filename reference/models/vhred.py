"""HRED with a Gaussian latent. The prior sees the context s, and the posterior also the reply's encoding.

z = μ_q + σ_q ε        KL = Σ ½ (((μ_q - μ_p) / σ_p)² + (σ_q / σ_p)² - 1) - log(σ_q / σ_p)
nll = -log p(reply | s, z) + KL        extra = (kl_weight - 1) KL
"""

from typing import Any

import numpy as np

from rnnlg_cuda.reference.functions import Array, Arrays
from rnnlg_cuda.reference.models import hred
from rnnlg_cuda.reference.models.parts import Back, backward, dense, embed

__all__ = ["backward", "forward"]


def gaussian(w: Arrays, name: str, *inputs: Array) -> tuple[Array, Array, Back]:
    """μ and log σ."""
    hidden, back_inner = dense(w, f"{name}.inner", *inputs, tanh=True)
    both, back_outer = dense(w, f"{name}.outer", hidden)

    def back(grads: Arrays, dmean: Array, dspread: Array) -> list[Array]:
        return back_inner(grads, *back_outer(grads, np.hstack([dmean, dspread])))

    mean, spread = np.hsplit(both, 2)
    return mean, spread, back


def forward(w: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    s, back_context = hred.context(w, batch)
    said, back_said = embed(w, "words", np.maximum(batch["targets"], 0))
    u, back_u = hred.utterances(w, said, batch["lengths"])
    mean_p, spread_p, back_prior = gaussian(w, "prior", s)
    mean_q, spread_q, back_posterior = gaussian(w, "posterior", s, u)
    gap, ratio = (mean_q - mean_p) / np.exp(spread_p), np.exp(spread_q - spread_p)
    kl = (0.5 * (gap**2 + ratio**2 - 1) - np.log(ratio)).sum(axis=1)
    noise = np.exp(spread_q) * batch["epsilon"]
    results, back_reply = hred.reply(w, batch, np.hstack([s, mean_q + noise]))

    def back(grads: Arrays, dnll: Array, dextra: Array) -> None:
        ds, dz = np.hsplit(back_reply(grads, dnll), [s.shape[1]])
        dkl = (dnll + dextra * (batch["kl_weight"] - 1))[:, None]
        dmean, dspread = dkl * gap / np.exp(spread_p), dkl * (ratio**2 - 1)
        (from_prior,) = back_prior(grads, -dmean, -dspread - dkl * gap**2)
        from_posterior, du = back_posterior(grads, dz + dmean, dz * noise + dspread)
        back_said(grads, back_u(grads, du))
        back_context(grads, ds + from_prior + from_posterior)

    return results | {"nll": results["nll"] + kl, "extra": (batch["kl_weight"] - 1) * kl}, (w, back)
