import gzip
import hashlib
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from rnnlg_cuda import InputError
from train.corpora import load_corpus
from train.readers.manifest import CHECKSUMS, REPOSITORIES

pooch = pytest.importorskip("pooch")

CONTENT = b'# header\n[["goodbye()", "bye", "bye"]]'
FILES = [f"data/original/tv/{split}.json" for split in ("train", "valid", "test")]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """An empty cache, stand-in checksums, and a mirror on a loopback port that refuses connections."""
    monkeypatch.delenv("RNNLG_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    for name in FILES:
        monkeypatch.setitem(CHECKSUMS, f"rnnlg/{name}", hashlib.sha256(CONTENT).hexdigest())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RNNLG_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


def write(folder, content, suffix=""):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / (name + suffix)).write_bytes(content)


@pytest.fixture
def served(tmp_path, monkeypatch, offline):
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("RNNLG_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield tmp_path / "site" / REPOSITORIES["rnnlg"]
        server.shutdown()


def test_downloads_once(served):
    write(served, CONTENT)
    first = load_corpus("tv", 0)
    assert (first.test[0].act.domain, len(first.notices)) == ("tv", 3)
    write(served, b"changed")
    second = load_corpus("tv", 0)
    assert (second.splits, second.notices) == (first.splits, [])


def test_a_wrong_checksum_is_refused_and_not_kept(served, tmp_path):
    write(served, CONTENT[:-1])
    with pytest.raises(InputError, match="checksum is wrong"):
        load_corpus("tv", 0)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_offline_says_where_to_put_the_files():
    with pytest.raises(InputError, match=r"put it .* in \$RNNLG_DATA/rnnlg/data/original/tv") as caught:
        load_corpus("tv", 0)
    assert "\n" not in str(caught.value)


def test_local_files_come_first_and_are_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNLG_DATA", str(tmp_path))
    write(tmp_path / "rnnlg", gzip.compress(CONTENT), ".gz")
    assert load_corpus("tv", 0).notices == []
    write(tmp_path / "rnnlg", CONTENT + b"\n")
    assert "differs from the published file" in load_corpus("tv", 0).notices[0]
