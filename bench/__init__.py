"""Microbenchmarks, end-to-end benchmarks and quality tables. Run `python -m bench --help` in a checkout."""
