"""Microbenchmarks, end-to-end benchmarks and quality tables. Run `python -m bench --help` in a checkout."""

import time

STARTED = time.monotonic()  # before torch is imported, which can take a minute on a new machine
