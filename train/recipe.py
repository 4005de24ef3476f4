"""How a network is trained, and where. Light to import: neither torch nor the command line's packages."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.options import check_ranges

MAX_SEED = 2**63 - 1


@dataclass(frozen=True)
class Runtime:
    """Where and how the work runs."""

    fused: bool = False
    """Demand the fused kernels, or fail with the cause. By default they are used where they work."""
    no_fused: bool = False
    """Use plain PyTorch."""
    reference: bool = False
    """Train with the NumPy reference, in float64."""
    device: str | None = None
    """cpu, cuda or cuda:N. By default a GPU, if there is one."""
    no_graphs: bool = False
    """On a GPU, launch each kernel from Python, without CUDA graphs."""

    def __post_init__(self) -> None:
        if self.fused + self.no_fused + self.reference > 1:
            raise InputError("choose one of --fused, --no-fused and --reference")


@dataclass(frozen=True)
class Recipe:
    """What is learnt, and how."""

    data: str | None = None
    """restaurant, hotel, laptop, tv, e2e, a folder, a file, or several with commas. By default the demo."""
    share: float = 1.0
    """Use this leading share of the training and validation splits."""
    seed: int = 1
    """Decides the initial weights, the batches, dropout, and the split of a single file."""
    epochs: int | None = None
    """By default 20, or more for a small corpus; 4 for the discriminative objective."""
    batch_size: int = 32
    """Sentences in each update; acts, for the discriminative objective."""
    learning_rate: float | None = None
    """The peak of the one-cycle schedule. By default 8e-3; 1e-3 for the discriminative objective."""
    weight_decay: float = 0.01
    """AdamW's."""
    min_count: int = 2
    """Words seen less often are unknown, and never generated."""
    ensemble: int = 1
    """Train this many generators, and decode with them together."""
    rerankers: tuple[Literal["backward", "classifier"], ...] = ()
    """Also train a backward language model, an act classifier or both, to rerank candidates."""
    init: Path | None = None
    """Start from this run, growing its vocabulary and ontology to fit. It is left untouched."""
    objective: Literal["likelihood", "discriminative"] = "likelihood"
    """Discriminative training maximises expected sentence BLEU less slot errors, and needs --init."""
    gamma: float = 20.0
    """For the discriminative objective: how sharply candidates are weighted by their probability."""
    word_vectors: Path | None = None
    """A text file of vectors of the hidden size, from which the embeddings start."""

    def __post_init__(self) -> None:
        check_ranges(
            self,
            seed=(0, MAX_SEED),
            epochs=(1, 10**5),
            batch_size=(1, 10**6),
            learning_rate=(1e-9, 10),
            weight_decay=(0, 10),
            min_count=(1, 10**6),
            ensemble=(1, 64),
            gamma=(0.001, 1000),
        )
        if self.objective == "discriminative" and self.init is None:
            raise InputError("discriminative training starts from a trained run: give --init RUN")
