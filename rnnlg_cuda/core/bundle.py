"""Everything that a run's model consists of, and how it is saved."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, Self, cast, get_args

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from rnnlg_cuda.core.parts import CodecT, DecodingT, Parts
from rnnlg_cuda.core.run_format import CONFIG, WEIGHTS, write_atomically
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.nn.swap import freeze
from rnnlg_cuda.ops.plans import use_cpu_kernel
from rnnlg_cuda.options import Architecture, Weights


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: truncated or damaged ({error})") from None


def saved_codec(family: Parts[CodecT, Any], config: dict[str, Any]) -> CodecT:
    tokens = {"tokens": config["vocabulary"]} if "vocabulary" in config else {}
    return family.codec.from_json(config["ontology"] | tokens)


@dataclass
class Bundle(Generic[CodecT, DecodingT]):
    """One or more generators, then any rerankers or trackers, over one codec."""

    family: Parts[CodecT, DecodingT]
    names: list[str]
    networks: list[Any]  # of the classes that the family gives for `names`
    codec: CodecT
    architecture: Architecture
    decoding: DecodingT

    @classmethod
    def fresh(
        cls,
        family: Parts[CodecT, DecodingT],
        names: list[str],
        codec: CodecT,
        architecture: Architecture,
        decoding: DecodingT,
    ) -> Self:
        networks = [family.networks[name](codec.sizes, architecture).eval() for name in names]
        return cls(family, names, networks, codec, architecture, decoding)

    @classmethod
    def from_config(cls, family: Parts[CodecT, DecodingT], config: dict[str, Any]) -> Self:
        codec, names = saved_codec(family, config), config["networks"]
        architecture = family.networks[names[0]].ARCHITECTURE(**config["architecture"])
        if family.model_of(names) != config["model"]:
            raise InputError("its first network is not its model")
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
            return cls.fresh(family, names, codec, architecture, family.decoding(**config["decoding"]))

    @property
    def model(self) -> str:
        return self.family.model_of(self.names)

    @property
    def generators(self) -> list[Any]:
        return [network for network in self.networks if network.GENERATES]

    @property
    def device(self) -> torch.device:
        return self.networks[0].device

    def config(self) -> dict[str, Any]:
        ontology = self.codec.to_json()
        return {
            "model": self.model,
            "networks": self.names,
            "architecture": asdict(self.architecture),
            "decoding": asdict(cast(Any, self.decoding)),
            **({"vocabulary": ontology.pop("tokens")} if "tokens" in ontology else {}),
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

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Self:
        for network in self.networks:
            network.to(device, dtype)
        return self

    def freeze(self, weights: Weights = "float32") -> Self:
        """For generating and scoring only. Call it once the networks are where they will run."""
        if weights not in get_args(Weights):
            raise InputError(f"weights must be one of {', '.join(get_args(Weights))}, not {weights!r}")
        if weights != "float32" and not use_cpu_kernel(self.networks[0].progress):
            raise InputError(
                f"{weights} weights need the fused kernels on a CPU; choose float32, or that back end"
            )
        for network in self.networks:
            freeze(network, weights)
        return self
