"""The example's page, in a real browser."""

import ctypes
import html
import os
import re

import pytest

from examples import page_that_writes as example
from tests.support.exports import run, tool

DISABLED = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.mark.skipif(
    "RNNLG_SLOW_TOOLS" not in os.environ, reason="set RNNLG_SLOW_TOOLS, since a browser is slow"
)
def test_the_page_writes_what_the_native_build_does(tmp_path):
    browser, _ = tool("chromium"), tool("wasm-ld")
    model, alphabet = example.train("<b>One & two</b>, and </script> three é.\n" * 20, updates=30)
    page, linked = example.build(model, alphabet, tmp_path), tmp_path / "writer.so"
    run(tool("gcc"), "-O1", "-shared", "-fPIC", *tmp_path.glob("*.c"), "-o", linked, "-lm")
    native = ctypes.CDLL(str(linked))
    native.start(7)
    expected = "".join(alphabet[native.next()] for _ in range(1500))
    flags = [
        *(f"disable-{part}" for part in DISABLED),
        "headless",
        "no-first-run",
        f"user-data-dir={tmp_path / 'profile'}",
        "virtual-time-budget=20000",
    ]
    flags += ["no-sandbox"] if os.geteuid() == 0 else []  # Chromium does not start as root otherwise
    shown = run(browser, *(f"--{flag}" for flag in flags), "--dump-dom", page.as_uri(), timeout=300)
    assert html.unescape(re.search(r"(?s)<pre[^>]*>(.*?)</pre>", shown)[1]) == expected
    assert "</script> three é" in expected
