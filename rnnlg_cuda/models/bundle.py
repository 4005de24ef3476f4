"""Everything that a run's model consists of, and how it is saved and loaded."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.models import MODELS
from rnnlg_cuda.models.network import Network
from rnnlg_cuda.models.writer import Writer, generators
from rnnlg_cuda.options import Decoding, Layout, PoemDecoding, ReplyDecoding, Searching, TaskDecoding
from rnnlg_cuda.run_format import CONFIG, WEIGHTS, read_config, write_atomically
from rnnlg_cuda.text import Codec
from rnnlg_cuda.text.domain import Domain
from rnnlg_cuda.text.lexicon import TextCodec
from rnnlg_cuda.text.verse import VerseCodec

# A family is the models that read and write the same things: what turns its text into ids, and its options.
FAMILIES: dict[str, tuple[Any, type[Searching]]] = {
    "acts": (Codec, Decoding),
    "lm": (TextCodec, Searching),
    "seq2seq": (TextCodec, ReplyDecoding),
    "poetry": (VerseCodec, PoemDecoding),
    "ndm": (Domain, TaskDecoding),
}


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: truncated or damaged ({error})") from None


@dataclass
class Bundle:
    """One or more generators, then any rerankers or trackers, over one vocabulary and ontology.

    The types of `codec` and `decoding` are those that `FAMILIES` gives.
    """

    names: list[str]
    networks: list[Network]
    codec: Any
    architecture: Layout
    decoding: Any

    @classmethod
    def fresh(cls, names: list[str], codec: Any, architecture: Layout, decoding: Searching) -> "Bundle":
        networks = [MODELS[name](codec.sizes, architecture).eval() for name in names]
        return cls(names, networks, codec, architecture, decoding)

    @classmethod
    def load(cls, run: Path) -> "Bundle":
        config = read_config(run)
        if "baseline" in config:
            raise InputError(f"{run} holds the {config['model']} baseline, and this needs a neural model")
        if not (run / WEIGHTS).is_file():
            raise InputError(
                f"{run} has no {WEIGHTS}; if training was interrupted, continue it with --resume"
            )
        try:
            first = MODELS[config["networks"][0]]
            codec_class, decoding_class = FAMILIES[first.FAMILY]
            codec = codec_class.from_json(config["ontology"] | {"tokens": config["vocabulary"]})
            options = first.LAYOUT(**config["architecture"]), decoding_class(**config["decoding"])
            with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
                bundle = cls.fresh(config["networks"], codec, *options)
            if bundle.model != config["model"]:
                raise InputError("its first network is not its model")
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else f"bad or missing {error}"
            raise InputError(f"{run / CONFIG}: damaged ({cause})") from None
        bundle.restore(read_tensors(run / WEIGHTS)[0], run / WEIGHTS)
        return bundle

    @property
    def family(self) -> str:
        return self.networks[0].FAMILY

    @property
    def model(self) -> str:
        """The command that trains it."""
        return "lm" if self.family == "lm" else self.names[0]

    @property
    def writers(self) -> list[Writer]:
        return generators(self.networks)

    def config(self) -> dict[str, Any]:
        ontology = self.codec.to_json()
        return {
            "model": self.model,
            "networks": self.names,
            "architecture": asdict(self.architecture),
            "decoding": asdict(self.decoding),
            "vocabulary": ontology.pop("tokens"),
            "ontology": ontology,
        }

    def weights(self) -> dict[str, Tensor]:
        """The networks' state_dicts, each under its position: `0.layer.weight_hh`."""
        return torch.nn.ModuleList(self.networks).state_dict()

    def restore(self, tensors: dict[str, Tensor], source: Path) -> None:
        own = self.weights()
        for name in sorted(own.keys() | tensors.keys()):
            if name not in own or name not in tensors or own[name].shape != tensors[name].shape:
                raise InputError(f"{source}: does not match {CONFIG} (at the weight {name})")
            if not tensors[name].isfinite().all():
                raise InputError(f"{source}: damaged (the weight {name} is not finite)")
            own[name].copy_(tensors[name])

    def save_weights(self, run: Path) -> None:
        write_tensors(run / WEIGHTS, {name: tensor.float() for name, tensor in self.weights().items()})

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> "Bundle":
        for network in self.networks:
            network.to(device, dtype)
        return self
