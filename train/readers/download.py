"""Finds the public corpora's files on this machine, or downloads them once from pinned commits."""

import hashlib
import os
from pathlib import Path
from typing import Literal

from rnnlg_cuda.errors import InputError
from train.readers.files import read_bytes
from train.readers.manifest import CHECKSUMS, REPOSITORIES, SUBFOLDERS

HOST = "https://raw.githubusercontent.com"


def fetch(name: str, notices: list[str]) -> Path:
    """The file `name` of the manifest: under `$RNNLG_DATA`, gzipped or not, or else in the cache.

    `$RNNLG_MIRROR` replaces the download host.
    """
    root = os.environ.get("RNNLG_DATA")
    for path in (Path(root, name), Path(root, name + ".gz")) if root else ():
        if path.is_file():
            if hashlib.sha256(read_bytes(path)).hexdigest() != CHECKSUMS[name]:
                notices.append(f"{path} differs from the published file, so scores may not compare")
            return path

    import pooch

    folder, _, inside = name.partition("/")
    inside = SUBFOLDERS.get(inside, "") + inside
    url = f"{os.environ.get('RNNLG_MIRROR', HOST).rstrip('/')}/{REPOSITORIES[folder]}/{inside}"
    target = Path(pooch.os_cache("rnnlg-cuda"), "data", name)
    cached = target.exists()
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, f"sha256:{CHECKSUMS[name]}", fname=target.name, path=target.parent)
    except (OSError, ValueError) as error:
        damaged = "SHA256" in str(error)
        cause = "its checksum is wrong" if damaged else type(error).__name__
        raise InputError(
            f"cannot download {url} ({cause}); put it and the corpus's other files in "
            f"{Path(root or '$RNNLG_DATA', name).parent}"
            + ("" if root else ", with RNNLG_DATA set to a folder of your choice")
        ) from None
    if not cached:
        notices.append(f"downloaded {name} to {target}")
    return target


def toolkit_resource(name: Literal["vocab", "feat_template.txt"]) -> Path:
    """A file from the original toolkit's `resource` folder, which its saved models depend on."""
    return fetch(f"rnnlg/resource/{name}", [])
