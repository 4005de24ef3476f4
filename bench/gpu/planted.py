"""The faults of a rehearsal, and a program for the part that runs each kernel in a process of its own."""

import ctypes
import sys
import threading

from bench.gpu.results import PLANTED
from bench.gpu.watchdog import watched


def crash() -> None:
    ctypes.string_at(0)


def hang() -> None:
    threading.Event().wait()


FAULTS = {f"{PLANTED}-crash": crash, f"{PLANTED}-hang": hang}

if __name__ == "__main__":
    with watched(sys.argv[1], 0):
        FAULTS[sys.argv[1]]()
