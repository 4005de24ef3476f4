"""Runs the GPU tests within a time limit. Most of their time goes on compiling, so they share the cores."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOST_PROCESSES = 12
EXAMPLES = "4"  # for each property; nearly every one has sizes of its own, and so a kernel to compile


def run(root: Path, seconds: float) -> bool:
    count = min(os.cpu_count() or 1, MOST_PROCESSES)

    def shard(index: int) -> bool:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-m",
            "gpu",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            "tests",
        ]
        environment = (
            {"RNNLG_EXAMPLES": EXAMPLES, "OMP_NUM_THREADS": "1"}
            | os.environ
            | {"RNNLG_SHARD": f"{index}/{count}"}
        )
        try:
            done = subprocess.run(
                command, cwd=root, env=environment, timeout=seconds, capture_output=True, text=True
            )
        except subprocess.TimeoutExpired as late:
            print(
                f"unfinished: GPU tests ran out of time; run pytest -m gpu\n{(late.stdout or b'').decode()}",
                flush=True,
            )
            return False
        print(done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1], flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(count) as pool:
        return all(list(pool.map(shard, range(count))))
