"""The commands for translation and open dialogue, with all their defaults."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.seq2seq.options import (
    HredArchitecture,
    ReplyDecoding,
    Seq2seqArchitecture,
    VhredArchitecture,
)
from rnnlg_cuda.options import check_ranges
from train.engine.interface import Command, Interface, Scorer
from train.engine.options import Schedule, TextRecipe, Train


@dataclass(frozen=True)
class PairRecipe(TextRecipe):
    """What is learnt, and how."""

    languages: tuple[str, ...] = ()
    """For a folder of aligned files: the source's and the target's file ending, such as de en."""
    longest: int = 200
    """Training passes over a pair with more tokens than this on either side."""
    embeddings_from: Path | None = None
    """An lm run of the same hidden size, from which the embeddings start."""
    decoder_from: Path | None = None
    """For hred and vhred: an lm run of the same cell and size, from which the decoder starts too."""
    copy: bool = False
    """For seq2seq: learn to copy names, numbers and other unknown words from the source."""
    persona: bool = False
    """For hred: learn an embedding for each speaker, from a list of speakers beside the turns."""
    addressees: bool = False
    """With --persona: a reply also depends on who spoke last."""
    reinforce: bool = False
    """With --init: continue a dialogue run by policy gradient, on conversations that it has with itself."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, longest=(1, 1000))
        if len(self.languages) not in (0, 2):
            raise InputError("--languages takes two file endings, the source's and the target's")
        if sum(map(bool, (self.init, self.embeddings_from, self.decoder_from))) > 1:
            raise InputError("choose one of --init, --embeddings-from and --decoder-from")
        if self.addressees and not self.persona:
            raise InputError("--addressees needs --persona")
        if self.reinforce and not self.init:
            raise InputError("--reinforce continues a dialogue run; name it with --init")

    @property
    def reading(self) -> dict[str, Any]:
        switches = {name: True for name in ("copy", "persona") if getattr(self, name)}
        return {"languages": list(self.languages)} | switches

    @property
    def fine_tunes(self) -> bool:
        return self.reinforce


@dataclass(frozen=True)
class TrainOnPairs(Train):
    SCHEDULE = Schedule(epochs=6, peak_rate=4e-3, fewest_updates=300)

    recipe: PairRecipe = field(default_factory=lambda: PairRecipe(batch_size=64, weight_decay=0.1))
    decoding: ReplyDecoding = field(default_factory=ReplyDecoding)

    @property
    def schedule(self) -> Schedule:
        return (
            Schedule(epochs=3, peak_rate=1e-3, fewest_updates=1) if self.recipe.reinforce else self.SCHEDULE
        )


@dataclass(frozen=True)
class TrainSeq2seq(TrainOnPairs):
    """Train an encoder-decoder on pairs of sentences, or on dialogues."""

    architecture: Seq2seqArchitecture = field(default_factory=lambda: Seq2seqArchitecture(256, 0.25))


@dataclass(frozen=True)
class TrainHred(TrainOnPairs):
    """Train the hierarchical encoder-decoder on dialogues."""

    architecture: HredArchitecture = field(default_factory=lambda: HredArchitecture(160, 0.1))


@dataclass(frozen=True)
class TrainVhred(TrainOnPairs):
    """Train HRED with a latent variable, for more varied replies."""

    architecture: VhredArchitecture = field(default_factory=lambda: VhredArchitecture(160, 0.1))


@dataclass(frozen=True)
class ScoreFlags:
    languages: tuple[str, ...] = ()
    """For a folder of aligned files: the source's and the target's file ending."""


INTERFACE = Interface(
    {"seq2seq": Command(TrainSeq2seq), "hred": Command(TrainHred), "vhred": Command(TrainVhred)},
    ReplyDecoding,
    {"score": ScoreFlags},
    Scorer(f"{__package__}.metrics", lambda data, flags: data == "multi30k" or bool(flags.languages)),
)
