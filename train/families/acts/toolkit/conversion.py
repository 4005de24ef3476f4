"""Turns a model saved by the toolkit into one of ours that computes the same probabilities.

The toolkit keeps matrices as input × output, stacked over their inputs, with gates in the order i, f, o, g.
It has no biases, and passes embeddings through a sigmoid, which is applied here once and for all.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rnnlg_cuda import InputError
from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.families.acts.family import FAMILY, ActBundle
from rnnlg_cuda.families.acts.options import ActArchitecture, ActDecoding
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.reference.functions import Array, Arrays, sigmoid
from train.families.acts.toolkit.unpickling import read_pickle
from train.readers.download import toolkit_resource
from train.readers.files import read_text


def _gates(matrix: Array) -> Array:
    i, f, o, g = np.split(matrix, 4, axis=1)
    return np.concatenate([i, f, g, o], axis=1).T


def _types(rows: Array) -> Array:
    return np.pad(rows, ((1, 0), (0, 0)))  # our row 0 is for an unseen type


def _sclstm(H: int, types: int, G: Array, R: Array, C: Array, F: Array) -> Arrays:
    candidate = np.pad(C, ((0, len(G) - len(C)), (0, 0)))  # the candidate alone does not see the act
    gates = np.split(_gates(np.concatenate([G, candidate], axis=1)), [H, 2 * H], axis=1)
    names = "weight_ih", "weight_hh", "weight_dg", "weight_ir", "weight_hr", "weight_dr", "weight_dc"
    weights = *gates, *np.split(R.T, [H, 2 * H], axis=1), F[types:].T
    return {f"layer.{name}": weight for name, weight in zip(names, weights, strict=True)} | {
        "types": _types(F[:types])
    }


def _hlstm(H: int, types: int, G: Array, F: Array) -> Arrays:
    from_x, from_h, from_z = np.split(_gates(G), 3, axis=1)
    layer = {"layer.weight_ih_l0": np.concatenate([from_x, from_z], axis=1), "layer.weight_hh_l0": from_h}
    return layer | {"types": _types(F[:types]), "features": F[types:]}


def _encdec(H: int, types: int, A: Array, S: Array, V: Array, W: Array, q: Array, G: Array) -> Arrays:
    names = "weight_ih", "weight_hh", "weight_zh", "weight_iq", "weight_hq", "weight_sk", "v"
    weights = *np.split(_gates(G), 3, axis=1), *np.split(W.T, 3, axis=1), q.ravel()
    tables = {"types": _types(A[:-1]), "slots": S[:-1], "classes": V[:-1]}  # each ends with a padding row
    return {f"layer.{name}": weight for name, weight in zip(names, weights, strict=True)} | tables


CONVERTERS: dict[str, Callable[..., Arrays]] = {"sclstm": _sclstm, "hlstm": _hlstm, "encdec": _encdec}


def _resources(saved: Any, vocab: Path | None, features: Path | None) -> tuple[Path, Path]:
    named = Path(str(saved["data"].get("self.vocabfile", "")))
    vocab = vocab or (named if named.is_file() else toolkit_resource("vocab"))
    beside = vocab.with_name("feat_template.txt")
    return vocab, features or (beside if beside.is_file() else toolkit_resource("feat_template.txt"))


def convert(path: Path, vocab: Path | None = None, features: Path | None = None) -> tuple[ActBundle, str]:
    """The model and its domain word."""
    saved = read_pickle(path)
    try:
        name, H = saved["model"]["self.gentype"], saved["model"]["self.dh"]
        domain = str(saved["data"]["self.domain"])
        E, *core, O = (array.value for array in saved["params"]["self.params_np"])
        converter = CONVERTERS[name]
        if E.shape[1] != H:
            raise ValueError("its hidden size")
        vocab, features = _resources(saved, vocab, features)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: not a model saved by the RNNLG toolkit (bad or missing {error})") from None

    codec = Codec.from_toolkit(read_text(vocab).split(), read_text(features).splitlines(), domain)
    if len(codec.vocabulary) != len(E):
        raise InputError(
            f"{path} has {len(E)} words, but {vocab} has {len(codec.vocabulary)}; give its own with --vocab"
        )
    bundle = Bundle.fresh(
        FAMILY, [name], codec, ActArchitecture(hidden=H, gates_see_act=name == "sclstm"), ActDecoding()
    )
    try:
        weights = converter(H, len(codec.ontology.types), *core) | {"words": sigmoid(E), "output.weight": O.T}
        for key, ours in bundle.networks[0].state_dict().items():
            theirs = np.zeros(ours.shape) if "bias" in key else weights[key]
            if theirs.shape != ours.shape or not np.isfinite(theirs).all():
                raise ValueError(key)
            ours.copy_(torch.from_numpy(theirs.astype(np.float32)))
    except (TypeError, ValueError, IndexError):
        raise InputError(
            f"{path}: its weights are not finite, or do not fit {features}; give its own with --features"
        ) from None
    return bundle, domain
