"""The versions and hardware that a check or a measurement ran on."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from rnnlg_cuda import __version__

PACKAGES = ("torch", "numpy", "triton", "cupy-cuda12x", "cupy-cuda13x")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    named = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(named, platform.machine())


def environment() -> dict[str, str]:
    found = {"rnnlg-cuda": __version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    cpu = f"{_processor()}, {os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    return found | {"cpu": cpu, "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else "none"}
