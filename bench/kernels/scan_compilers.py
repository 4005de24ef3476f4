"""The gallery's cells through `Scan`, against TorchScript and `torch.compile`."""

from collections.abc import Iterator

import torch

from bench.kernels.scan import gallery_cases
from bench.measure import Planned


def cases(device: torch.device) -> Iterator[Planned]:
    return gallery_cases(device, compilers=True)
