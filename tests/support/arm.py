"""A pytest plugin (`-p tests.support.arm`) under which the CPU kernels are built for NEON and run under qemu.

Python and torch stay on this machine's own processor. arm_server.cpp says how the two share memory.
"""

import ctypes
import os
import struct
import subprocess
import tempfile
import threading
from functools import cache, partial
from pathlib import Path

import numpy as np

from rnnlg_cuda.kernels.cpu import build, library, scan

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
PAGE, (FIND, CALL) = 4096, range(2)
_lock = threading.Lock()


@cache
def _server():
    folder = tempfile.TemporaryDirectory()
    program = f"{folder.name}/server"
    subprocess.run(
        [COMPILER, "-O1", "-rdynamic", Path(__file__).with_name("arm_server.cpp"), "-o", program], check=True
    )
    command = [EMULATOR, "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu", program]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE), folder


def _request(kind, argument, body):
    with _lock:
        server, lent = _server()[0], {}

        def send(data):
            server.stdin.write(data)
            server.stdin.flush()

        def word():
            return struct.unpack("Q", server.stdout.read(8))[0]

        send(struct.pack("3Q", kind, argument, len(body)) + body)
        while page := word():
            lent[page] = ctypes.string_at(page, PAGE)
            send(lent[page])
        answer = word()
        for page, before in lent.items():
            if (
                after := server.stdout.read(PAGE)
            ) != before:  # a page also holds what Python has changed since
                old, new = (np.frombuffer(data, np.uint8) for data in (before, after))
                np.copyto(
                    np.frombuffer((ctypes.c_char * PAGE).from_address(page), np.uint8), new, where=old != new
                )
        return answer


class _Library:
    def __init__(self, path, wrap):
        self.path, self.wrap = bytes(path) + b"\0", wrap

    def __getitem__(self, name):
        address = _request(FIND, len(self.path), self.path + name.encode() + b"\0")
        assert address, f"{self.path} has no {name} for Arm"
        return self.wrap(address)


def _call(address, words, count):
    return _request(CALL, address, words)


def pytest_configure():
    os.environ.update(CXX=COMPILER, RNNLG_CXXFLAGS="-march=armv8-a")
    library._library = cache(lambda: _Library(build.build(), lambda address: partial(_call, address)))
    scan._built = cache(lambda source: (path := build.build_text(source), _Library(path, ctypes.c_void_p)))
