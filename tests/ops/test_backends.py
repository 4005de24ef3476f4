"""`use_backend` holds for the whole process, so threads' blocks may end in any order."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from rnnlg_cuda.ops import backends, use_backend

CHOICES = "eager", "fused", "auto"


@pytest.mark.parametrize("endings", list(permutations(CHOICES)))
def test_the_latest_open_block_holds(endings):
    blocks = {choice: use_backend(choice) for choice in CHOICES}
    threads = {choice: ThreadPoolExecutor(1) for choice in CHOICES}
    for choice in CHOICES:
        threads[choice].submit(blocks[choice].__enter__).result()
        assert backends.mode == choice
    for choice in endings:
        with threads[choice] as thread:
            thread.submit(blocks.pop(choice).__exit__, None, None, None).result()
        assert backends.mode == ["auto", *blocks][-1]
